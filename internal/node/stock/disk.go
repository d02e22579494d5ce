package stock

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// A fileSystem is the one that a cache is on.
type fileSystem struct {
	device     uint64
	size, free int64
}

func measureDisk(dir string) (fileSystem, error) {
	var file unix.Stat_t
	var system unix.Statfs_t
	if err := errors.Join(unix.Stat(dir, &file), unix.Statfs(dir, &system)); err != nil {
		return fileSystem{}, fmt.Errorf("measure the disk of %s: %w", dir, err)
	}
	return fileSystem{device: file.Dev, size: int64(system.Blocks) * system.Frsize, free: int64(system.Bavail) * system.Frsize}, nil
}
