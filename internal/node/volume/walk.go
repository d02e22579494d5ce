package volume

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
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

func openEntry(dir int, file, name string, flags int) (Entry, error) {
	fd, err := unix.Openat(dir, file, flags|unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return Entry{}, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	e := Entry{Name: name, handle: os.NewFile(uintptr(fd), name)}
	if e.Info, err = e.handle.Stat(); err != nil {
		return Entry{}, errors.Join(err, e.handle.Close())
	}
	return e, nil
}

func (e Entry) child(file, name string) (Entry, error) {
	return openEntry(int(e.handle.Fd()), file, name, unix.O_NOFOLLOW)
}

// Walk visits the clean path relative inside a volume, and all below it, each
// directory before its entries. Running containers may be changing the volume:
// no link in it is followed, and what has vanished is not visited.
func Walk(volume, relative string, visit func(Entry) error) error {
	e, err := openEntry(unix.AT_FDCWD, volume, ".", 0)
	if err != nil {
		return err
	}
	for file := range strings.SplitSeq(relative, "/") {
		if file == "." {
			continue
		}
		parent := e
		switch {
		case file == "..":
			err = fmt.Errorf("%s is not inside the volume", relative)
		case !parent.Info.IsDir():
			err = errors.New("its path leads through a file or a symbolic link")
		default:
			e, err = parent.child(file, ".")
		}
		_ = parent.handle.Close()
		if err != nil {
			return unlessGone(err)
		}
	}
	return walk(e, visit)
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
			child, err := e.child(file, path.Join(e.Name, file))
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
