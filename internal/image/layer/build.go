package layer

import (
	"archive/tar"
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// A builder applies a staged layer's entries, in order.
type builder struct {
	*tree
	staged  *Staged
	base    *tree           // the lower layers alone
	skipped map[string]bool // devices that were left out
}

// Build moves the layer into the empty directory dst, which must be on the
// file system it was staged on. lowers are the directories of the layers
// below, top first; they are only read. Build can be called once.
func (s *Staged) Build(dst string, lowers []string) error {
	list, err := os.Open(s.listPath())
	if err != nil {
		return err
	}
	defer list.Close()
	b := &builder{
		tree:    newTree(dst, lowers, s.declared, s.opts),
		staged:  s,
		base:    newTree("", lowers, nil, s.opts),
		skipped: map[string]bool{},
	}
	entries := gob.NewDecoder(bufio.NewReader(list))
	for {
		var e entry
		if err := entries.Decode(&e); errors.Is(err, io.EOF) {
			return b.finish()
		} else if err != nil {
			return err
		}
		if err := b.apply(&e); err != nil {
			return fmt.Errorf("entry %q: %w", e.Path, err)
		}
	}
}

func (b *builder) apply(e *entry) error {
	if e.Type == typeWhiteout || e.Type == typeOpaque {
		return b.mark(e)
	}
	parent, name := path.Split(e.Path)
	d, err := b.walk(parent)
	if err != nil {
		return err
	}
	if err := b.create(d); err != nil {
		return err
	}
	switch e.Type {
	case tar.TypeDir:
		return b.directory(d, name, e)
	case tar.TypeLink:
		return b.hardLink(d, name, e)
	case tar.TypeReg:
		return b.put(d, name, func(dst string) error { return unix.Rename(b.staged.filePath(e.File), dst) })
	case tar.TypeSymlink:
		return b.put(d, name, func(dst string) error { return makeSymlink(dst, e.Link, e.Attrs) })
	case tar.TypeFifo:
		return b.put(d, name, func(dst string) error { return makeNode(dst, unix.S_IFIFO, 0, e.Attrs) })
	}
	if b.opts.UserNamespace {
		b.skipped[e.Path] = true
		d.hide(name)
		return b.put(d, name, func(string) error { return nil })
	}
	kind := uint32(unix.S_IFCHR)
	if e.Type == tar.TypeBlock {
		kind = unix.S_IFBLK
	}
	return b.put(d, name, func(dst string) error { return makeNode(dst, kind, e.Device, e.Attrs) })
}

// mark notes a whiteout or an opaque marker, for finish to write.
func (b *builder) mark(e *entry) error {
	parent, name := e.Path, ""
	if e.Type == typeWhiteout {
		parent, name = path.Split(e.Path)
	}
	d, err := b.walk(parent)
	switch {
	case errors.Is(err, unix.ENOTDIR):
		return nil // the file that replaced the directory hides its contents
	case err != nil:
		return err
	case e.Type == typeWhiteout:
		d.hide(name)
		return nil
	}
	d.hideAll()
	return b.create(d)
}

// put lets write make a file that is no directory, in place of whatever the
// new layer has by that name.
func (b *builder) put(d *dir, name string, write func(dst string) error) error {
	delete(d.children, name)
	old, err := b.own(d, name)
	if err == nil && old.kind != 0 {
		err = os.RemoveAll(old.path)
	}
	if err != nil {
		return err
	}
	return write(b.upper + d.path + "/" + name)
}

func (b *builder) directory(d *dir, name string, e *entry) error {
	old, err := b.own(d, name)
	if err != nil {
		return err
	}
	if old.kind != 0 && old.kind != unix.S_IFDIR {
		if err := unix.Unlink(old.path); err != nil {
			return err
		}
		d.hide(name) // as the file did
	}
	child, err := b.subdir(d, name)
	if err != nil {
		return err
	}
	child.attrs = &e.Attrs
	return b.create(child)
}

func makeSymlink(dst, target string, a attrs) error {
	if err := unix.Symlink(target, dst); err != nil {
		return err
	}
	return a.apply(dst, true)
}

func makeNode(dst string, kind uint32, device uint64, a attrs) error {
	if err := unix.Mknod(dst, kind, int(device)); err != nil {
		return err
	}
	return a.apply(dst, false)
}
