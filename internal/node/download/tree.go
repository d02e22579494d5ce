package download

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Any user of a container may write to its private layer. Containers reach a tree
// only through an overlay, and the host's users not at all.
const fileMode, dirMode = 0o666, 0o777

// publish makes the newest tree show exactly these members. The caller has the turn.
func (c *Cache) publish(e *entry, members []member) error {
	if e.tree != "" && e.shows(c.path(treesDir, e.tree), members) {
		return nil
	}
	// Short, since one mount's options must hold the names of all its layers.
	name := e.key + "-" + strings.ToLower(rand.Text()[:10])
	draft := c.path(trashDir, name)
	defer os.RemoveAll(draft)
	if err := e.link(draft, members); err != nil {
		return err
	}
	defer c.sweep()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := os.Rename(draft, c.path(treesDir, name)); err != nil {
		return err
	}
	if err := c.replace(e.path(treeFile), name); err != nil {
		return err
	}
	e.tree = name
	return nil
}

// shows looks at the tree itself, so trees need no flushing, and one that was
// damaged is replaced.
func (e *entry) shows(tree string, members []member) bool {
	count := 0
	err := filepath.WalkDir(tree, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			count++
		}
		return err
	})
	return err == nil && count == len(members) && !slices.ContainsFunc(members, func(m member) bool {
		shown, _ := os.Lstat(filepath.Join(tree, m.Path))
		stored, _ := e.stat(m.id)
		return !os.SameFile(shown, stored)
	})
}

func (e *entry) link(tree string, members []member) error {
	made := map[string]bool{}
	var makeDir func(dir string) error
	makeDir = func(dir string) error {
		if made[dir] {
			return nil
		}
		if made[dir] = true; dir != "." {
			if err := makeDir(path.Dir(dir)); err != nil {
				return err
			}
		}
		if err := os.Mkdir(filepath.Join(tree, dir), dirMode); err != nil {
			return err
		}
		return os.Chmod(filepath.Join(tree, dir), dirMode) // whatever the umask
	}
	err := makeDir(".")
	for i := 0; i < len(members) && err == nil; i++ {
		if err = makeDir(path.Dir(members[i].Path)); err == nil {
			err = e.linkFile(members[i].id, filepath.Join(tree, members[i].Path))
		}
	}
	return err
}

func (e *entry) linkFile(id, to string) (err error) {
	for _, dir := range e.stored() {
		if err = os.Link(dir+"/"+id, to); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return err
	}
	return os.Chmod(to, fileMode)
}

func keyOf(tree string) string {
	key, _, _ := strings.Cut(tree, "-")
	return key
}

// sweep deletes the trees that are neither held nor an entry's newest.
func (c *Cache) sweep() {
	var trash []string
	c.mu.Lock()
	trees, err := os.ReadDir(c.Root())
	for _, t := range trees {
		name := t.Name()
		if e := c.entries[keyOf(name)]; (e == nil || e.tree != name) && !c.heldLocked(func(tree string) bool { return tree == name }) {
			trash = append(trash, c.path(trashDir, name))
			err = errors.Join(err, os.Rename(c.path(treesDir, name), c.path(trashDir, name)))
		}
	}
	c.mu.Unlock()
	for _, dir := range trash {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	if err != nil {
		c.log.Warn("cannot delete an old download", "error", err)
	}
}
