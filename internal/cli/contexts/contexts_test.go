package contexts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func newPath(t *testing.T) string {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	path, err := Path()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestChangesMadeAtOnceAreAllKeptAndPrivate(t *testing.T) {
	path := newPath(t)
	var all sync.WaitGroup
	for i := range 10 {
		all.Go(func() {
			err := Update(func(f File) error {
				if f.Contexts[fmt.Sprint(i)] = (Context{Token: "t"}); i == 0 {
					return errors.ErrUnsupported
				}
				return nil
			})
			if (err != nil) != (i == 0) {
				t.Errorf("change %d: %v", i, err)
			}
		})
	}
	all.Wait()
	f, err := Load()
	if got := strings.Join(f.Names(), ""); got != "local123456789" || err != nil {
		t.Errorf("the contexts are %s, %v; want all but the one that failed", got, err)
	}
	files, _ := os.ReadDir(filepath.Dir(path))
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 || len(files) != 1 {
		t.Errorf("the file is %v, %v, among %d; want it alone, with mode 0600", info, err, len(files))
	}
}

func TestAnEditedFileIsReadAndABrokenOneIsKept(t *testing.T) {
	path := newPath(t)
	write := func(text string) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	write("\uFEFF{\r\n\"contexts\": {\"a\": {\"token\": \"t\"}}}\r\n")
	if f, err := Load(); err != nil || !f.Contexts["a"].LoggedIn() {
		t.Errorf("Load = %v, %v", f, err)
	}
	const broken = `{"contexts": {"a": {"token": "hush"`
	write(broken)
	err := Update(func(File) error { return nil })
	if text, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "hush") || string(text) != broken {
		t.Errorf("Update = %v, and left %q; want the file named and untouched", err, text)
	}
}
