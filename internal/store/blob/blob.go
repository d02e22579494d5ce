// Package blob keeps what is too large for the database, such as the logs of
// finished tasks. A blob is there whole and durably, or not at all.
package blob

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// A Dir is a directory of blobs, in groups that are deleted as one. Group and
// blob names must be plain file names.
type Dir string

// Put stores what content writes, replacing any blob of that name.
func (d Dir) Put(group, name string, content func(io.Writer) error) error {
	dir := filepath.Join(string(d), group)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := WriteFile(filepath.Join(dir, name), content); err != nil {
		return err
	}
	return syncDir(string(d))
}

// Open opens a blob. The error matches fs.ErrNotExist if there is none.
func (d Dir) Open(group, name string) (io.ReadCloser, error) {
	return os.Open(filepath.Join(string(d), group, name))
}

// Delete removes a group, if it exists.
func (d Dir) Delete(group string) error {
	return os.RemoveAll(filepath.Join(string(d), group))
}

// WriteFile replaces a private file atomically and durably. The temporary name
// is fixed, so that writing again clears what a crash left.
func WriteFile(path string, content func(io.Writer) error) error {
	partial := path + ".partial"
	f, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = content(f); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, os.Remove(partial))
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
