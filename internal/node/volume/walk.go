package volume

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/node/rootfs"
)

// An Entry is something in a volume. Whatever a container renames or replaces
// meanwhile, it remains the same file.
type Entry struct {
	// Name is relative to where the walk began, which is ".".
	Name string
	Info fs.FileInfo
	// handle is opened with O_PATH, which neither wakes a device nor waits on a FIFO.
	handle *os.File
}

// Stat returns the system's form of Info.
func (e Entry) Stat() *syscall.Stat_t { return e.Info.Sys().(*syscall.Stat_t) }

// Open opens a regular file or a directory for reading.
func (e Entry) Open() (*os.File, error) { return os.Open(rootfs.HostPath(e.handle)) }

// Readlink returns the target of a symbolic link.
func (e Entry) Readlink() (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(e.handle.Fd()), "", target)
	return string(target[:max(n, 0)]), err
}

// openEntry resolves a path without leaving the directory dir.
func openEntry(dir *os.File, file, name string, flags uint64) (Entry, error) {
	how := &unix.OpenHow{Flags: flags | unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(int(dir.Fd()), file, how)
	for errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) { // a rename kept the kernel from vouching for ".."
		fd, err = unix.Openat2(int(dir.Fd()), file, how)
	}
	if errors.Is(err, unix.EXDEV) {
		return Entry{}, errors.New("a symbolic link leads it out of what is mounted there; name the directory that the link leads to")
	} else if err != nil {
		return Entry{}, &fs.PathError{Op: "open", Path: file, Err: err}
	}
	e := Entry{Name: name, handle: os.NewFile(uintptr(fd), name)}
	if e.Info, err = e.handle.Stat(); err != nil {
		return Entry{}, errors.Join(err, e.handle.Close())
	}
	return e, nil
}

// Walk visits the path relative inside a volume, and all below it, each directory
// before its entries, until visit fails or returns fs.SkipAll. Running containers
// may be changing the volume: relative cannot lead out of it, no link below that
// is followed, and what has vanished is not visited.
func Walk(volume, relative string, visit func(Entry) error) error {
	top, err := os.OpenFile(volume, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	e := Entry{Name: ".", handle: top}
	if relative == "." { // which may be a file
		if e.Info, err = top.Stat(); err != nil {
			return errors.Join(err, top.Close())
		}
	} else {
		e, err = openEntry(top, relative, ".", 0)
		if _ = top.Close(); err != nil {
			return unlessGone(err)
		}
	}
	if err := walk(e, visit); !errors.Is(err, fs.SkipAll) {
		return err
	}
	return nil
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// walk closes the entry.
func walk(e Entry, visit func(Entry) error) error {
	defer e.handle.Close()
	if len(e.Name) >= unix.PathMax { // which also bounds the open descriptors
		return fmt.Errorf("the path %.100q… is longer than %d bytes", e.Name, unix.PathMax-1)
	}
	if err := visit(e); err != nil || !e.Info.IsDir() {
		return err
	}
	dir, err := e.Open()
	if err != nil {
		return unlessGone(err)
	}
	defer dir.Close()
	for {
		files, err := dir.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return unlessGone(err)
		}
		for _, file := range files {
			child, err := openEntry(e.handle, file, path.Join(e.Name, file), unix.O_NOFOLLOW)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err == nil {
				err = walk(child, visit)
			}
			if err != nil {
				return err
			}
		}
	}
}
