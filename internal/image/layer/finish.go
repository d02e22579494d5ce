package layer

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// finish writes whiteouts and the attributes of directories. These come last
// because each new file changes its directory's time and inherits its default ACL.
func (t *tree) finish() error {
	if t.root.opaque {
		// overlayfs ignores the opaque attribute on a layer's root.
		for _, layer := range t.root.below {
			names, err := os.ReadDir(layer)
			if err != nil {
				return err
			}
			for _, n := range names {
				t.root.hide(n.Name())
			}
		}
		t.root.opaque = false
	}
	return t.finishDir(t.root)
}

func (t *tree) finishDir(d *dir) error {
	// Children go first: a whiteout deep down may yet make its parents.
	for _, child := range d.children {
		if err := t.finishDir(child); err != nil {
			return err
		}
	}
	for name := range d.hidden {
		if err := t.whiteout(d, name); err != nil {
			return fmt.Errorf("remove %q: %w", d.path+"/"+name, err)
		}
	}
	if !d.made {
		return nil
	}
	if err := t.setAttrs(d); err != nil {
		return fmt.Errorf("directory %q: %w", d.path+"/", err)
	}
	return nil
}

// whiteout hides a lower file, if there is one. A needless whiteout in a
// directory that merges with no other would show in listings.
func (t *tree) whiteout(d *dir, name string) error {
	if d.opaque {
		return nil
	}
	if f, _, err := t.lower(d, name); err != nil || f.kind == 0 {
		return err
	}
	own, err := t.own(d, name)
	if own.kind == unix.S_IFDIR {
		return t.setOpaque(own.path)
	}
	if err != nil || own.kind != 0 {
		return err
	}
	if err := t.create(d); err != nil {
		return err
	}
	return unix.Mknod(t.upper+d.path+"/"+name, unix.S_IFCHR, 0)
}

func (t *tree) setOpaque(name string) error {
	if err := unix.Lsetxattr(name, t.opaqueXattr(), []byte("y"), 0); err != nil {
		return fmt.Errorf("set %s (images need a file system with extended attributes): %w", t.opaqueXattr(), err)
	}
	return nil
}

func (t *tree) setAttrs(d *dir) (err error) {
	name := t.upper + d.path
	if d.opaque && len(d.below) > 0 {
		if err := t.setOpaque(name); err != nil {
			return err
		}
	}
	a := attrs{Mode: 0o755, Modified: unix.NsecToTimespec(time.Now().UnixNano())}
	if d.attrs != nil {
		a = *d.attrs
	} else if d.template != "" {
		if a, err = readAttrs(d.template); err != nil {
			return err
		}
	}
	return a.apply(name, false)
}
