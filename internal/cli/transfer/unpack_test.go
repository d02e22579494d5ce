package transfer

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// pack gives each file the content "new".
func pack(t rapid.TB, headers ...tar.Header) []byte {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, h := range headers {
		var content []byte
		if h.Typeflag == tar.TypeReg {
			content, h.Size = []byte("new"), 3
		}
		must(t, w.WriteHeader(&h))
		_, err := w.Write(content)
		must(t, err)
	}
	must(t, w.Close())
	return packed.Bytes()
}

func file(name string) tar.Header      { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o6700} }
func directory(name string) tar.Header { return tar.Header{Typeflag: tar.TypeDir, Name: name + "/"} }
func symlink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func hardLink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}
}

func unpack(t rapid.TB, dir string, archive []byte) ([]string, error) {
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	return Unpack(root, bytes.NewReader(archive))
}

// describe gives the type, the owner's permissions and the text or target of all below dir.
func describe(t rapid.TB, dir string) map[string]string {
	tree := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		text, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			text = string(data)
		}
		tree[strings.TrimPrefix(path, dir+"/")] = strings.TrimRight((info.Mode()&^0o77).String(), "-") + " " + text
		return nil
	}))
	return tree
}

func TestUnpackMergesAndCanBeRepeated(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "mine", "old")
	write(t, dir, "f", "old")
	write(t, dir, "d", "a file, until now")
	archive := pack(t, file("f"), directory("d"), file("d/-\xff\n"), hardLink("d/twin", "f"), symlink("d/up", "../f"),
		symlink("d/far", "../../f"), symlink("absolute", "/f"), symlink("here", "."), symlink("sly", "here/.."))
	want := map[string]string{
		"mine": "-rw old", "f": "-rwx new", "d": "drwx ", "d/-\xff\n": "-rwx new", "d/twin": "-rwx new", "d/up": "Lrwx ../f", "here": "Lrwx .",
	}
	for range 2 {
		skipped, err := unpack(t, dir, archive)
		if must(t, err); !slices.Equal(skipped, []string{"d/far", "absolute", "sly"}) {
			t.Errorf("skipped %q", skipped)
		}
		if diff := cmp.Diff(want, describe(t, dir)); diff != "" {
			t.Errorf("-want +got:\n%s", diff)
		}
	}
}

func TestFailedUnpackLosesNothingOfTheUsers(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "f", "old")
	write(t, dir, "d/inside", "old")
	want := describe(t, dir)
	for what, archive := range map[string][]byte{"cut": pack(t, file("f"))[:513], "file on a directory": pack(t, file("d"))} {
		if _, err := unpack(t, dir, archive); err == nil || !cmp.Equal(describe(t, dir), want) {
			t.Errorf("%s: %v, leaving %v", what, err, describe(t, dir))
		}
	}
}

func TestNoArchiveWritesOrLeadsOutside(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		top, err := filepath.EvalSymlinks(t.TempDir())
		dir := top + "/target"
		write(rt, top, "outside/a", "old")
		// The user's own ways out are not to be written through either.
		must(rt, err, os.Mkdir(dir, 0o755), os.Symlink("../outside", dir+"/way"), os.Link(top+"/outside/a", dir+"/twin"))
		before := describe(rt, top+"/outside")
		name := rapid.SampledFrom([]string{
			"a", "b", "a/a", "a/b", "b/a", "way", "way/a", "twin", ".", "..", "../a", "a/..", "a/../..", "../outside/a", top + "/outside/a",
		})
		target := name.Filter(func(target string) bool { return !strings.HasPrefix(target, "way") })
		for range 4 { // each ends at its first fault
			var headers []tar.Header
			for range 4 {
				n := name.Draw(rt, "name")
				headers = append(headers, rapid.SampledFrom([]tar.Header{
					file(n), directory(n), directory("a"), symlink(n, target.Draw(rt, "target")), hardLink(n, name.Draw(rt, "original")),
				}).Draw(rt, "entry"))
			}
			_, _ = unpack(rt, dir, pack(rt, headers...))
		}
		if beside, _ := os.ReadDir(top); len(beside) != 2 || !cmp.Equal(describe(rt, top+"/outside"), before) {
			rt.Fatalf("written outside: %v", describe(rt, top))
		}
		for name := range describe(rt, dir) {
			if to, err := filepath.EvalSymlinks(dir + "/" + name); err == nil && name != "way" && !strings.HasPrefix(to+"/", dir+"/") {
				rt.Fatalf("%s leads to %s", name, to)
			}
		}
	})
}
