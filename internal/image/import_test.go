package image

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/ulikunitz/xz"

	"github.com/berth/berth/internal/image/archive"
	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/image/oci"
	"github.com/berth/berth/internal/model"
)

func under(prefix string, files it.Layer) it.Layer {
	moved := it.Layer{it.Dir(strings.TrimSuffix(prefix, "/"))}
	for _, e := range files {
		e.Name = prefix + e.Name
		moved = append(moved, e)
	}
	return moved
}

func TestImportImageArchives(t *testing.T) {
	// The first layer comes again on top, and undoes the second.
	first := it.Layer{it.File("say", "hello")}
	img := it.New(first, it.Layer{it.Whiteout("say")}, first)
	img.Config = Config{
		User: "1:2", WorkDir: "/w", StopSignal: "SIGQUIT",
		Entrypoint: []string{"e"}, Command: []string{"c"}, Env: []string{"A=1"}, Volumes: []string{"/a", "/b"},
	}
	one, two := it.Named{"other:1": img}, it.Named{"another:1": saying("no"), local + ":latest": img}
	for name, files := range map[string]it.Layer{
		"old save": one.OldSave(t), "new save": one.NewSave(t), "layout": one.Layout(t),
		"dotted layout": under("./", one.Layout(t)), "layout in a directory": under("out/", one.Layout(t)),
		"old save of two": two.OldSave(t), "new save of two": two.NewSave(t), "layout of two": two.Layout(t),
		"layout of two tags": it.Named{"edge": saying("no"), "latest": img}.Layout(t),
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, t.TempDir())
			r, err := readImport(t, files.Tar(t), local)
			must(t, err)
			got := use(t, s, r, "")
			if says(t, got) != "hello" || len(got.Layers) != 3 || got.Digest != r.Digest || !only(t, s).Imported {
				t.Errorf("got %+v and %+v", got, r)
			}
			if diff := cmp.Diff(img.Config, got.Config); diff != "" {
				t.Error(diff)
			}
			mustRemove(t, s, local)
			wantEmpty(t, s)
		})
	}
}

func TestImportRootFSInAnyCompression(t *testing.T) {
	plain := it.Layer{it.File("./say", "hello"), it.File("manifest.json", `{"name":"a web app"}`)}.Tar(t)
	var xzed bytes.Buffer
	w, err := xz.WriterConfig{DictCap: 4096}.NewWriter(&xzed)
	must(t, err)
	_, err = w.Write(plain)
	must(t, errors.Join(err, w.Close()))
	bzip2 := exec.Command("/bin/busybox", "bzip2")
	bzip2.Stdin = bytes.NewReader(plain)
	bzipped, err := bzip2.Output()
	must(t, err)

	var digests []string
	for _, data := range [][]byte{plain, it.Gzip.Compress(t, plain), it.Zstd.Compress(t, plain), xzed.Bytes(), bzipped} {
		s := open(t, t.TempDir())
		_, err := readImport(t, data[:len(data)/2], local)
		wantError(t, err, "truncated")
		info, err := readImport(t, data, local)
		must(t, err)
		if got := says(t, use(t, s, info, "")); got != "hello" {
			t.Errorf("the image says %q", got)
		}
		digests = append(digests, info.Digest)
	}
	if len(slices.Compact(digests)) != 1 {
		t.Errorf("one tar gave the digests %v", digests)
	}
}

func TestImportRefusesBadArchives(t *testing.T) {
	rootfs := it.Layer{it.File("a", "a"), it.File("b", "b")}.Tar(t)
	layout := it.Named{"a": saying("a")}.Layout(t)
	altered := slices.Clone(layout)
	altered[3].Content += "x"
	lying := saying("a")
	lying.DiffIDs = []v1.Hash{oci.Digest(nil), oci.Digest(nil)}
	save := it.Named{"a:1": saying("a")}.OldSave(t)
	for _, c := range []struct {
		want string
		data []byte
	}{
		{"it is empty", nil},
		{"it is empty", it.Layer{}.Tar(t)},
		{"not a tar archive", []byte("FROM scratch\n")},
		{"not a tar archive", it.Gzip.Compress(t, bytes.Repeat([]byte("text "), 500))},
		{"truncated", rootfs[:1024]},
		{"truncated", rootfs[:1100]},
		{"several images (a:1, b:1)", it.Named{"a:1": saying("a"), "b:1": saying("b")}.OldSave(t).Tar(t)},
		{"several images (a, b)", it.Named{"a": saying("a"), "b": saying("b")}.Layout(t).Tar(t)},
		{`lacks the file "blobs/sha256/`, slices.Delete(slices.Clone(layout), 3, 4).Tar(t)},
		{"no usable manifest.json", save[:len(save)-1].Tar(t)},
		{"does not match its digest", altered.Tar(t)},
		{"does not match its digest", lying.DockerSave(t, "a:1")},
		{"at most 127", it.Image{Layers: make([]it.Layer, 128)}.DockerSave(t, "a:1")},
	} {
		_, err := readImport(t, c.data, local)
		wantError(t, err, c.want)
	}
}

func TestImportThatCannotBeUnpackedIsInvalidAndLeavesNothing(t *testing.T) {
	s := open(t, t.TempDir())
	damaged := offer(t, saying("one"), local)
	must(t, os.Truncate(damaged.Source.(archive.Blobs).Path(saying("one").Parts(t).Layers[1].Digest), 20))
	for _, r := range []ImportRequest{damaged, offer(t, it.New(it.Layer{it.Dir("a")}, it.Layer{it.HardLink("b", "never")}), local)} {
		_, err := s.AcquireImport(t.Context(), r)
		if wantError(t, err, "layer 2 (sha256:"); !errors.Is(err, ErrInvalid) {
			t.Errorf("%v is not ErrInvalid", err)
		}
		wantEmpty(t, s)
	}
}

func TestFewestAndMostLayersMount(t *testing.T) {
	s := open(t, t.TempDir())
	img := importImage(t, s, it.New())
	it.Mount(t, img.LayerRoot, img.Layers)

	img = importImage(t, s, it.Image{Layers: slices.Repeat([]it.Layer{{it.File("say", "deep")}}, 127), Compression: it.Plain})
	if says(t, img) != "deep" || len(img.Layers) != 127 {
		t.Errorf("got %+v", img)
	}
}

func TestImportsOfNamespacesAndPullsOfOneNameStayApart(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, name := open(t, t.TempDir()), reg.Host+"/app:1"
	saying("pulled").Push(t, name, "", "")
	imports := map[string]ImportRequest{}
	for _, namespace := range []string{"", "a", "b"} {
		r := offer(t, saying("for "+namespace), name)
		r.Namespace = namespace
		use(t, s, r, "")
		r.Source = archive.Blobs(t.TempDir()) // the copy must do from now on
		imports[namespace] = r
	}
	s = reopen(t, s)
	for namespace, r := range imports {
		if got := says(t, use(t, s, r, "")); got != "for "+namespace {
			t.Errorf("the import for %q says %q", namespace, got)
		}
	}
	if got := says(t, acquire(t, s, Request{Reference: name})); got != "pulled" {
		t.Errorf("the pulled image says %q", got)
	}
	if got := says(t, use(t, s, imports["a"], "")); got != "for a" {
		t.Errorf("after the pull, the import says %q", got)
	}
}

func TestFindImport(t *testing.T) {
	one, two := oci.Digest([]byte("1")).String(), oci.Digest([]byte("2")).String()
	shared := model.Import{ImageKey: model.ImageKey{Name: "app:latest"}, Digest: one}
	own := model.Import{ImageKey: model.ImageKey{Namespace: "a", Name: "app:latest"}, Digest: two}
	for _, imports := range [][]model.Import{{shared, own}, {own, shared}} {
		for name, want := range map[string]string{
			"app": two, "docker.io/library/app:latest": two, "app@" + one: one, "app:1": "", "other@" + one: "", "APP": "",
		} {
			if got, _ := FindImport(imports, name); got.Digest != want {
				t.Errorf("%s means %q, want %q", name, got.Digest, want)
			}
		}
	}
}

func BenchmarkAcquireImported(b *testing.B) {
	s, r := open(b, b.TempDir()), offer(b, it.New(it.Busybox(b)), local)
	use(b, s, r, "")
	for b.Loop() {
		use(b, s, r, "job")
		must(b, s.Release("job"))
	}
}
