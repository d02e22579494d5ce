package volume_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/node/rootfs"
	"github.com/berth/berth/internal/node/volume"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// setUp returns an image with /data/sub/file, and an empty volume.
func setUp(t *testing.T) (image, dir string) {
	image = t.TempDir()
	dir, err := volume.Ensure(t.TempDir(), "v")
	must(t, err, os.MkdirAll(image+"/data/sub", 0o700), os.WriteFile(image+"/data/sub/file", []byte("image"), 0o600))
	return image, dir
}

// describe gives the mode and the text or target of everything in a tree.
func describe(t *testing.T, dir string) map[string]string {
	tree := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		text, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			text = info.ModTime().String() + string(data)
		}
		tree[strings.TrimPrefix(path, dir)] = info.Mode().String() + " " + text
		return nil
	}))
	return tree
}

func wantTree(t *testing.T, want map[string]string, dir string) {
	t.Helper()
	if diff := cmp.Diff(want, describe(t, dir)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", dir, diff)
	}
}

func TestAnyNameIsOneDirectoryAmongTheVolumes(t *testing.T) {
	parent, seen := t.TempDir(), map[string]bool{}
	for _, name := range []string{"", "..", "../x", "a/b", "\x00", strings.Repeat("n", 1000)} {
		dir, err := volume.Ensure(parent, name)
		again, againErr := volume.Ensure(parent, name)
		if must(t, err, againErr); filepath.Dir(dir) != parent || again != dir || seen[dir] {
			t.Errorf("%q is at %s and then at %s", name, dir, again)
		}
		seen[dir] = true
	}
}

func TestEmptyVolumeBecomesACopyOfTheImages(t *testing.T) {
	image, dir := setUp(t)
	must(t, os.Link(image+"/data/sub/file", image+"/data/twin"), os.Symlink("/nowhere", image+"/data/link"),
		os.Chmod(image+"/data", 0o777|fs.ModeSticky), os.Chmod(image+"/data/twin", 0o755|fs.ModeSetuid))
	must(t, volume.Seed(dir, rootfs.Root(image), "/data"))
	wantTree(t, describe(t, image+"/data"), dir)
	file, _ := os.Stat(dir + "/sub/file")
	if twin, _ := os.Stat(dir + "/twin"); !os.SameFile(file, twin) {
		t.Error("a hard link became two files")
	}
}

func TestVolumeInUseIsLeftAlone(t *testing.T) {
	image, dir := setUp(t)
	must(t, volume.Seed(dir, rootfs.Root(image), "/data"), os.WriteFile(dir+"/sub/file", []byte("task"), 0o600))
	want := describe(t, dir)
	must(t, volume.Seed(dir, rootfs.Root(image), "/data"), volume.Seed(dir, rootfs.Root(image), "/absent"))
	wantTree(t, want, dir)
}

func TestSymlinksLeadNeitherOutOfTheImageNorOutOfTheVolume(t *testing.T) {
	image, dir := setUp(t)
	outside := t.TempDir()
	must(t, os.WriteFile(outside+"/file", []byte("host"), 0o600), os.Symlink(outside, image+"/out"))
	host, empty := describe(t, outside), describe(t, dir)
	must(t, volume.Seed(dir, rootfs.Root(image), "/out"))
	wantTree(t, empty, dir)

	// An interrupted copy is made again, over a link that a task has left.
	must(t, os.Symlink(outside, dir+"/sub"), os.WriteFile(dir+".seed", []byte{0}, 0o600), volume.Seed(dir, rootfs.Root(image), "/data"))
	wantTree(t, host, outside)
	wantTree(t, describe(t, image+"/data"), dir)
}

func TestVolumeCannotCoverAFile(t *testing.T) {
	image, dir := setUp(t)
	if err := volume.Seed(dir, rootfs.Root(image), "/data/sub/file"); err == nil || !strings.Contains(err.Error(), "is a file in the image") {
		t.Errorf("Seed = %v", err)
	}
}
