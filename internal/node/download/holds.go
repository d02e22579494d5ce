package download

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
)

// Holds are never flushed: a power cut that loses one also ends the container that needed it.
func (c *Cache) holdPath(holder string) string {
	return c.path(holdsDir, hex.EncodeToString([]byte(holder)))
}

// hold gives an entry's newest tree to a holder.
func (c *Cache) hold(e *entry, holder string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if holder == "" || slices.Contains(c.holds[holder], e.tree) {
		return e.tree, nil
	}
	trees := append(slices.Clip(c.holds[holder]), e.tree)
	if err := c.replace(c.holdPath(holder), strings.Join(trees, "\n")); err != nil {
		return "", fmt.Errorf("hold it: %w", err)
	}
	c.holds[holder] = trees
	return e.tree, nil
}

func (c *Cache) loadHolds() error {
	files, err := os.ReadDir(c.path(holdsDir))
	if err != nil {
		return err
	}
	for _, f := range files {
		holder, err := hex.DecodeString(f.Name())
		if err != nil {
			continue // not ours
		}
		text, err := os.ReadFile(c.path(holdsDir, f.Name()))
		if err != nil {
			return err // going on could delete a running container's files
		}
		c.holds[string(holder)] = strings.Fields(string(text))
	}
	return nil
}

func (c *Cache) heldLocked(match func(tree string) bool) bool {
	for _, trees := range c.holds {
		if slices.ContainsFunc(trees, match) {
			return true
		}
	}
	return false
}

// Release ends all holds of holder, and deletes the outdated trees that only they
// kept. It counts as a use of what was held, and may be repeated.
func (c *Cache) Release(holder string) error {
	c.mu.Lock()
	trees, holding := c.holds[holder]
	if !holding {
		c.mu.Unlock()
		return nil
	}
	defer c.sweep()
	defer c.mu.Unlock()
	if err := os.Remove(c.holdPath(holder)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("release downloads of %s: %w", holder, err)
	}
	delete(c.holds, holder)
	for _, tree := range trees {
		if e := c.entries[keyOf(tree)]; e != nil {
			e.touch()
		}
	}
	return nil
}

// Holders lists those that hold a download, in order.
func (c *Cache) Holders() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.holds))
}
