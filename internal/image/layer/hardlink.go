package layer

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// hardLink gives the file at e.Link another name. A file of a lower layer is
// first copied into the new one: linking to it would change its link count in
// every image that shares that layer.
func (b *builder) hardLink(d *dir, name string, e *entry) error {
	source, err := b.linkSource(e.Link)
	if err != nil {
		return fmt.Errorf("hard link to %q: %w", e.Link, err)
	}
	if source == "" {
		if b.skipped[e.Link] {
			return nil
		}
		return fmt.Errorf("hard link to %q, which is not in this layer or one below it", e.Link)
	}
	// The source may be the very file that the link replaces, or lie inside it.
	spare := b.staged.dir + "/link"
	if err := unix.Linkat(unix.AT_FDCWD, source, unix.AT_FDCWD, spare, 0); err != nil {
		return err
	}
	return b.put(d, name, func(dst string) error { return unix.Rename(spare, dst) })
}

// linkSource returns a host path outside the lower layers for the file at
// target, or "" if there is no such file.
func (b *builder) linkSource(target string) (string, error) {
	parent, name := path.Split(target)
	if name == "" {
		return "", unix.EISDIR
	}
	d, err := b.walk(parent)
	if err != nil {
		return "", err
	}
	f, err := b.own(d, name)
	if f.kind == unix.S_IFDIR {
		return "", unix.EISDIR
	}
	if err != nil || f.kind != 0 {
		return f.path, err
	}
	if f, _, err = b.inherited(d, name); err != nil {
		return "", err
	}
	if f.kind != 0 {
		if err := b.create(d); err != nil {
			return "", err
		}
		return b.upper + d.path + "/" + name, b.put(d, name, f.copyTo)
	}

	// A layer may link to a lower file and also remove it, which is a rename.
	if d, err = b.base.walk(parent); err != nil {
		return "", err
	}
	if f, _, err = b.base.inherited(d, name); err != nil || f.kind == 0 {
		return "", err
	}
	moved := b.staged.dir + "/moved"
	if err := os.RemoveAll(moved); err != nil {
		return "", err
	}
	return moved, f.copyTo(moved)
}

func (f file) copyTo(dst string) error {
	a, err := readAttrs(f.path)
	if err != nil {
		return err
	}
	switch f.kind {
	case unix.S_IFDIR:
		return unix.EISDIR
	case unix.S_IFLNK:
		target, err := os.Readlink(f.path)
		if err != nil {
			return err
		}
		return makeSymlink(dst, target, a)
	case unix.S_IFREG:
		if err := copyContent(dst, f.path); err != nil {
			return err
		}
		return a.apply(dst, false)
	}
	return makeNode(dst, f.kind, f.rdev, a)
}

func copyContent(dst, src string) error {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
