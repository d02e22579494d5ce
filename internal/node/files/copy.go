package files

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// copy returns the allocation's copy of a tree, and fetches it if need be. A copy
// is not synced, so its name has the boot in it: none is trusted after a power cut.
func (s *Store) copy(ctx context.Context, session link.FileSession, allocation, scratch string, m model.Mount) (string, error) {
	name := fmt.Sprintf("copy-%x", sha256.Sum256([]byte(s.boot+m.Path)))
	whole, partial := filepath.Join(scratch, name), name+".partial"
	s.mu.Lock()
	copying := s.holderLocked(allocation).copying
	s.mu.Unlock()
	select {
	case copying <- struct{}{}:
		defer func() { <-copying }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if _, err := os.Lstat(whole); !errors.Is(err, fs.ErrNotExist) {
		return whole, err
	}
	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return "", err
	}
	root, err := os.OpenRoot(scratch)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if err := root.RemoveAll(partial); err != nil {
		return "", err
	}
	w := treeWriter{root: root, top: partial, buffer: make([]byte, 256<<10)}
	if err = session.ReadTree(ctx, allocation, m.Source, w.write); err == nil {
		err = w.finish()
	}
	if err != nil {
		return "", err
	}
	return whole, root.Rename(partial, name)
}

// A treeWriter makes a tree under the name top, where nothing else is at work.
type treeWriter struct {
	root    *os.Root
	top     string
	checker model.TreeChecker
	buffer  []byte
	// directories get their modes and times when all has been put in them.
	directories []model.TreeEntry
}

func (w *treeWriter) write(e model.TreeEntry, content io.Reader) error {
	if err := w.checker.Check(e); err != nil {
		return err
	}
	e.Name = path.Join(w.top, e.Name)
	switch e.Mode.Type() {
	case fs.ModeDir:
		w.directories = append(w.directories, e)
		return w.root.Mkdir(e.Name, 0o700)
	case fs.ModeSymlink:
		return w.root.Symlink(e.Target, e.Name)
	}
	f, err := w.root.OpenFile(e.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Without its ReadFrom, which would allocate a buffer for each file.
	n, err := io.CopyBuffer(struct{ io.Writer }{f}, io.LimitReader(content, e.Size), w.buffer)
	if err == nil && n < e.Size {
		err = fmt.Errorf("the server sent %d of a file's %d bytes", n, e.Size)
	}
	if err := errors.Join(err, f.Chmod(e.Mode), f.Close()); err != nil {
		return err
	}
	return w.root.Chtimes(e.Name, e.ModTime, e.ModTime)
}

func (w *treeWriter) finish() error {
	for _, e := range slices.Backward(w.directories) {
		if err := errors.Join(w.root.Chtimes(e.Name, e.ModTime, e.ModTime), w.root.Chmod(e.Name, e.Mode.Perm())); err != nil {
			return err
		}
	}
	return nil
}
