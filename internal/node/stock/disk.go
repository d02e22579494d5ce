package stock

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// By default a tenth of a disk is kept free, but no more than this.
const maxDefaultFloor = 10 << 30

// A disk is the file system that a cache is on.
type disk struct {
	device     uint64
	size, free int64
}

func measureDisk(dir string) (disk, error) {
	var file unix.Stat_t
	var system unix.Statfs_t
	if err := errors.Join(unix.Stat(dir, &file), unix.Statfs(dir, &system)); err != nil {
		return disk{}, fmt.Errorf("measure the disk of %s: %w", dir, err)
	}
	return disk{device: file.Dev, size: int64(system.Blocks) * system.Frsize, free: int64(system.Bavail) * system.Frsize}, nil
}

// floor returns how much to keep free, given the operator's setting.
func (d disk) floor(setting int64) int64 {
	if setting > 0 {
		return setting
	}
	return min(d.size/10, maxDefaultFloor)
}
