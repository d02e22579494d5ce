package volume

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A copier copies a tree that nothing else touches into one that a running
// container may be changing, which is why the target is an os.Root.
type copier struct {
	source string
	target *os.Root
	links  map[uint64]string // the first copy of each inode with several names
}

func (c *copier) copy(name string) error {
	from := c.source + "/" + name
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if name != "." {
		if err := c.target.RemoveAll(name); err != nil { // left by an interrupted copy
			return err
		}
	}
	switch first, linked := c.links[stat.Ino]; {
	case info.IsDir():
		err = c.copyDir(from, name)
	case info.Mode().IsRegular() && linked:
		return c.target.Link(first, name)
	case info.Mode().IsRegular():
		if stat.Nlink > 1 {
			c.links[stat.Ino] = name
		}
		err = c.copyFile(from, name)
	case info.Mode()&fs.ModeSymlink != 0:
		to, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return errors.Join(c.target.Symlink(to, name), c.target.Lchown(name, int(stat.Uid), int(stat.Gid)))
	default:
		return nil // devices, sockets and FIFOs hold no data
	}
	if err != nil {
		return err
	}
	return c.copyAttributes(from, name, info, stat)
}

func (c *copier) copyDir(from, name string) error {
	if name != "." {
		if err := c.target.Mkdir(name, 0o700); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if err := c.copy(path.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	return err
}

func (c *copier) copyFile(from, name string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := c.target.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// copyAttributes sets the owner first, as that clears setuid and capabilities.
func (c *copier) copyAttributes(from, name string, info fs.FileInfo, stat *syscall.Stat_t) error {
	out, err := c.target.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer out.Close()
	if err := errors.Join(out.Chown(int(stat.Uid), int(stat.Gid)), out.Chmod(info.Mode())); err != nil {
		return err
	}
	names, value := make([]byte, 4<<10), make([]byte, 4<<10)
	if n, err := unix.Llistxattr(from, names); err == nil && n > 0 {
		for attribute := range strings.SplitSeq(string(names[:n-1]), "\x00") {
			if n, err := unix.Lgetxattr(from, attribute, value); err == nil {
				_ = unix.Fsetxattr(int(out.Fd()), attribute, value[:n], 0) // the volume's file system may have none
			}
		}
	}
	return c.target.Chtimes(name, info.ModTime(), info.ModTime())
}
