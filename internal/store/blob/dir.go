package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
)

// partialDir holds the Puts under way. No key can name it.
const partialDir = ".partial"

// A Dir is a Store in a directory, which is made when it is first needed.
type Dir string

func (d Dir) String() string { return string(d) }

func (d Dir) path(key string) (string, error) { return filepath.Join(string(d), key), checkKey(key) }

// Put implements Store.
func (d Dir) Put(ctx context.Context, key string, content func(io.Writer) error) error {
	path, err := d.path(key)
	if err != nil {
		return err
	}
	partial := filepath.Join(string(d), partialDir)
	if err := makeDir(partial); err != nil {
		return err
	}
	f, err := os.CreateTemp(partial, "")
	if err != nil {
		return err
	}
	return publish(f, path, func(w io.Writer) error {
		if err := content(contextWriter{ctx, w}); err != nil {
			return err
		}
		return makeDir(filepath.Dir(path))
	})
}

// Open implements Store.
func (d Dir) Open(_ context.Context, key string) (*Blob, error) {
	path, err := d.path(key)
	if err != nil {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && info.IsDir() {
		err = &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &Blob{f, Info{key, info.Size(), info.ModTime()}, fmt.Sprintf("%x-%x", info.ModTime().UnixNano(), info.Size())}, nil
}

// List implements Store.
func (d Dir) List(ctx context.Context, dir string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		root := "."
		if dir != "" {
			if err := checkKey(dir); err != nil {
				yield(Info{}, err)
				return
			}
			root = dir
		}
		err := fs.WalkDir(os.DirFS(string(d)), root, func(key string, entry fs.DirEntry, err error) error {
			var info fs.FileInfo
			switch {
			case err != nil || key == root:
			case strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
				return fs.SkipDir
			case entry.Type().IsRegular() && checkKey(key) == nil:
				if info, err = entry.Info(); err == nil && !yield(Info{key, info.Size(), info.ModTime()}, nil) {
					return fs.SkipAll
				}
			}
			if err == nil || errors.Is(err, fs.ErrNotExist) {
				return ctx.Err()
			}
			return err
		})
		if err != nil {
			yield(Info{}, fmt.Errorf("list %s: %w", d, err))
		}
	}
}

// Delete implements Store.
func (d Dir) Delete(_ context.Context, key string) error {
	path, err := d.path(key)
	if err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// DeleteAll implements Store.
func (d Dir) DeleteAll(_ context.Context, dir string) error {
	path, err := d.path(dir)
	if err != nil {
		return err
	}
	return os.RemoveAll(path)
}

// Tidy implements Store.
func (d Dir) Tidy(context.Context) error { return os.RemoveAll(filepath.Join(string(d), partialDir)) }

// WriteFile replaces a private file atomically and durably. The temporary name
// is fixed, so that writing again clears what a crash left.
func WriteFile(path string, content func(io.Writer) error) error {
	f, err := os.OpenFile(path+".partial", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return publish(f, path, content)
}

// publish fills a temporary file, and gives it its name or else removes it.
func publish(f *os.File, path string, content func(io.Writer) error) error {
	err := content(f)
	if err == nil {
		err = f.Sync()
	}
	if closing := f.Close(); err == nil {
		err = closing
	}
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // or else Tidy does, or the next write
		return err
	}
	return syncDir(filepath.Dir(path))
}

// makeDir is a durable os.MkdirAll.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
