package layer_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/image/layer"
)

func TestMain(m *testing.M) {
	it.Isolate()
	syscall.Umask(0o077)
	m.Run()
}

// The other tests, once more with overlayfs in its userxattr form.
func TestInUserNamespace(t *testing.T) {
	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: 0, Size: 1}, {ContainerID: 1, HostID: 1, Size: 9999}}
	cmd := exec.Command(os.Args[0], "-test.skip", "^TestInUserNamespace$")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS, UidMappings: ids, GidMappings: ids}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// build unpacks layers (bottom first) under root, and returns their names, top first.
func build(t *testing.T, root string, layers ...it.Layer) (names []string, _ error) {
	t.Helper()
	var lowers []string
	for i, l := range layers {
		name := fmt.Sprint("layer", i)
		dir := filepath.Join(root, name)
		must(t, os.Mkdir(dir, 0o700))
		must(t, os.Mkdir(dir+".staged", 0o700))
		staged, err := layer.Stage(bytes.NewReader(l.Tar(t)), dir+".staged", layer.Options{UserNamespace: it.InUserNamespace()})
		if err == nil {
			err = staged.Build(dir, lowers)
		}
		must(t, os.RemoveAll(dir+".staged"))
		if err != nil {
			return nil, err
		}
		names, lowers = slices.Insert(names, 0, name), slices.Insert(lowers, 0, dir)
	}
	return names, nil
}

func mount(t *testing.T, layers ...it.Layer) string {
	t.Helper()
	root := t.TempDir()
	names, err := build(t, root, layers...)
	must(t, err)
	return it.Mount(t, root, names)
}

// listing shows a tree as "dir/ file=content link->target", in sorted order.
func listing(t *testing.T, root string) string {
	t.Helper()
	var items []string
	must(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		item := path[len(root)+1:]
		switch d.Type() {
		case fs.ModeDir:
			item += "/"
		case fs.ModeSymlink:
			target, err := os.Readlink(path)
			must(t, err)
			item += "->" + target
		case 0:
			data, err := os.ReadFile(path)
			must(t, err)
			item += "=" + string(data)
		}
		items = append(items, item)
		return nil
	}))
	slices.Sort(items)
	return strings.Join(items, " ")
}

func stat(t *testing.T, path string) (st syscall.Stat_t) {
	t.Helper()
	must(t, syscall.Lstat(path, &st))
	return st
}
