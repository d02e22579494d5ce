// Package contexts keeps the clusters that a user has logged in to, in a file that
// only that user can read. A change is whole or not made, even with several at once.
package contexts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Local is the name of the server on this machine, which needs no entry.
const Local = "local"

// A Context is a cluster, and who the user is there.
type Context struct {
	Addresses []string `json:"addresses"`
	// Authority is as in client.Config, and empty for a publicly trusted certificate.
	Authority string `json:"authority,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Principal is as the server named it at the login.
	Principal string `json:"principal,omitempty"`
	// After a logout there is neither a Token nor a Certificate, which is in PEM with its key.
	Token       string `json:"token,omitempty"`
	Certificate string `json:"certificate,omitempty"`
}

// LoggedIn reports whether the context has a credential.
func (c Context) LoggedIn() bool { return c.Token != "" || c.Certificate != "" }

// A File is all that is kept.
type File struct {
	Contexts map[string]Context `json:"contexts"`
	// Current has the context in use for each value of BERTH_HOME, or "" for none. So a
	// script with a home of its own never finds itself on the user's cluster.
	Current map[string]string `json:"current"`
}

// Find returns a context by its name.
func (f File) Find(name string) (Context, error) {
	c, ok := f.Contexts[name]
	if !ok {
		return c, fmt.Errorf("there is no context %q, only %s; `berth login ADDRESS` adds one", name, strings.Join(f.Names(), ", "))
	}
	return c, nil
}

// Names returns Local and then the others, in order.
func (f File) Names() []string {
	return append([]string{Local}, slices.Sorted(maps.Keys(f.Contexts))...)
}

// CheckName explains what is wrong with a name for a new context.
func CheckName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:@"
	if name == Local {
		return fmt.Errorf("%q is the server on this machine; give the context another name with --context", Local)
	}
	if name == "" || len(name) > 260 || name[0] == '-' || strings.Trim(name, allowed) != "" {
		return fmt.Errorf("%q cannot be a context's name; give one of letters, digits and . _ - : @ with --context", name)
	}
	return nil
}

// Path returns where the file is.
func Path() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("there is nowhere to keep a login: %w", err)
	}
	return filepath.Join(dir, "berth", "contexts.json"), nil
}

// Load returns an empty File for a user who has none.
func Load() (File, error) {
	var f File
	if path, err := Path(); err == nil {
		text, err := os.ReadFile(path)
		// A HOME that is another user's, as after su, holds no login of this one.
		if _, hidden := os.Lstat(path); hidden != nil && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR)) {
			text, err = nil, nil
		}
		if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF"))); err == nil && len(text) > 0 {
			err = json.Unmarshal(text, &f)
		}
		if err != nil {
			return f, fmt.Errorf("cannot read the contexts in %s: %w; mend the file, or remove it and log in again", path, err)
		}
	}
	if f.Contexts == nil {
		f.Contexts = map[string]Context{}
	}
	if f.Current == nil {
		f.Current = map[string]string{}
	}
	return f, nil
}

// Update saves what change makes of the file, unless it fails.
func Update(change func(File) error) error {
	path, err := Path()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX)
	}
	// Where directories take no locks, as on NFS, the last of two writers wins.
	f, err := Load()
	if err == nil {
		err = change(f)
	}
	if err != nil {
		return err
	}
	if linked, err := filepath.EvalSymlinks(path); err == nil {
		path = linked
	}
	return f.write(path)
}

func (f File) write(path string) error {
	text, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	next, err := os.CreateTemp(filepath.Dir(path), ".contexts-") // with mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(next.Name())
	_, err = next.Write(append(text, '\n'))
	if err = errors.Join(err, next.Sync(), next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), path)
}
