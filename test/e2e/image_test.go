package e2e

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
)

func (b *berth) images() (names []string) {
	b.t.Helper()
	for _, image := range read[[]struct{ Name string }](b, "image", "ls") {
		names = append(names, image.Name)
	}
	return names
}

// diskUse adds up the files under a directory of the home.
func (b *berth) diskUse(dir string) (size int64) {
	_ = filepath.WalkDir(filepath.Join(b.home, dir), func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size
}

func TestImportTakesARootFileSystemADockerArchiveAndALayout(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{cold: true})
	root := append(it.Busybox(t), it.File("word", "root"))
	b.write("root", string(it.Gzip.Compress(t, root.Tar(t))))
	b.write("saved", string(saying(t, "saved").DockerSave(t, "saved:latest")))
	for _, entry := range (it.Named{"layout": saying(t, "layout")}).Layout(t) {
		if entry.Typeflag == tar.TypeReg {
			b.write("layout/"+entry.Name, entry.Content)
		}
	}
	for _, form := range []string{"root", "saved", "layout"} {
		b.do("image", "import", form, form).exits(0).shows("sha256:")
		b.do("run", "--image", form, "--", "cat", "/word").exits(0).prints(form)
	}
	b.do("image", "import", b.write("text", "no archive"), "text").exits(1)
	b.do("image", "import", ".", "dir").exits(1).says("tar -C")
	equal(t, "images", len(b.images()), 3)
}

func TestImageInUseIsNotRemoved(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.detach(gate + "; ls /bin/ls")
	running := b.awaitRunning(id, 0)
	b.do("image", "rm", busybox).exits(1).says(busybox)
	b.do("image", "prune", "--all").exits(0).prints("")
	b.importImage(busybox, it.New(it.Layer{it.File("other", "")}))
	b.release(running)
	b.do("job", "wait", id).exits(0)
	b.do("image", "prune", "--all").exits(0).shows(busybox)
	equal(t, "images", b.images(), nil)
	equal(t, "bytes of layers and blobs", b.diskUse("node/images/layers")+b.diskUse("node/images/blobs"), 0)
}

func TestImageCanBeRemovedAsSoonAsItsJobHasEnded(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{cold: true})
	for _, remove := range [][]string{{"image", "rm", busybox}, {"image", "prune", "--all"}} {
		b.importImage(busybox, imageWith(t))
		b.sh("cd /tmp; seq 3000 | xargs touch").exits(0) // takes a while to clean up
		b.do(remove...).exits(0).shows(busybox)
	}
}

// testLayers covers what differs between overlayfs as root and in a user namespace.
func (b *berth) testLayers() {
	b.importImage("layered", imageWith(b.t,
		it.Layer{
			it.File("cfg/old", ""), it.File("cfg/sub/x", ""), it.File("gone/y", ""),
			it.File("a", "original\n"), it.HardLink("b", "a"), it.File("c", "plain\n"), it.File("owned", "").WithOwner(1500, 1600).WithMode(0o640),
		},
		it.Layer{it.File("cfg/new", ""), it.Opaque("cfg"), it.Whiteout("gone"), it.Whiteout("a")},
		it.Layer{it.HardLink("c", "b"), it.HardLink("deep/er/d", "b")}))
	b.do("run", "--image", "layered", "--", "sh", "-c",
		`ls -A /cfg; ls -A / | grep -E '^(a|gone|\.wh.*)$'; cat /b /c /deep/er/d; stat -c '%u:%g %a %Y' /owned`).
		exits(0).prints("new\noriginal\noriginal\noriginal\n1500:1600 640 1600000000\n")
}

func TestWhiteoutsOpaqueDirectoriesAndHardLinks(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{cold: true})
	b.testLayers()
	broken := imageWith(t, it.Layer{it.HardLink("link", "never/there")})
	b.feed(broken.OCILayout(t, "broken"), "image", "import", "-", "broken").exits(1).says("layer", "never/there")
}

func TestArchiveEntriesStayInsideTheirLayer(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{cold: true})
	for _, layer := range []it.Layer{
		{it.File("../../../../../../../../.."+b.dir+"/escaped", "")},
		{it.Symlink("out", b.dir), it.File("out/escaped", "")},
	} {
		imported := b.feed(layer.Tar(t), "image", "import", "-", "odd")
		if _, err := os.Lstat(filepath.Join(b.dir, "escaped")); err == nil {
			t.Fatalf("an entry was written outside its layer: %s", imported)
		}
	}
}

func TestImageSuppliesEntrypointEnvironmentAndDirectory(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{cold: true})
	img := imageWith(t)
	img.Config = it.Config{Entrypoint: []string{"sh", "-c", `echo "$A $PWD $*"`, "sh"}, Command: []string{"default"}, Env: []string{"A=image"}, WorkDir: "/app"}
	b.importImage("app", img)
	b.do("run", "--image", "app").exits(0).prints("image /app default\n")
	b.do("run", "--image", "app", "-e", "A=flag", "--", "given").exits(0).prints("flag /app given\n")
	b.do("run", b.file(task("a", "text").with("image", "app"))).exits(0).prints("a | image /app /bin/sh -c text\n")
}
