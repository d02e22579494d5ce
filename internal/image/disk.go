package image

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A flusher does the steps on whose order crash safety rests. Tests watch and fail them.
type flusher interface {
	// SyncAll flushes the file system that holds dir. For a layer's thousands
	// of files that is far quicker than flushing each.
	SyncAll(dir string) error
	// Sync flushes one file or directory.
	Sync(path string) error
	Rename(from, to string) error
}

type realDisk struct{}

func (realDisk) SyncAll(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd()))), f.Close())
}

func (realDisk) Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (realDisk) Rename(from, to string) error { return os.Rename(from, to) }
