package image

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/berth/berth/internal/image/archive"
	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/image/oci"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/outbound"
)

const user, password = "miller", "marker-hunter2"

func TestMain(m *testing.M) {
	it.Isolate()
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("error = %v, want one with %q", err, text)
	}
}

// A testDisk flushes nothing, since that would wait for every other writer on
// the machine. It reports each step, and the step fails if watch does.
type testDisk struct{ watch func(step, path string) error }

func (d testDisk) step(step, path string) error {
	if d.watch == nil {
		return nil
	}
	return d.watch(step, path)
}

func (d testDisk) SyncAll(dir string) error { return d.step("syncfs", dir) }
func (d testDisk) Sync(path string) error   { return d.step("sync", path) }
func (d testDisk) Rename(from, to string) error {
	if err := d.step("rename", to); err != nil {
		return err
	}
	return os.Rename(from, to)
}

func options(t testing.TB, mirrors ...string) Options {
	t.Helper()
	policy, err := outbound.New(outbound.Config{})
	must(t, err)
	return Options{UserNamespace: it.InUserNamespace(), Outbound: policy, Mirrors: mirrors}
}

func open(t testing.TB, dir string, mirrors ...string) *Store {
	t.Helper()
	s, err := Open(dir, options(t, mirrors...))
	must(t, err)
	s.disk = testDisk{}
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func reopen(t testing.TB, s *Store) *Store {
	t.Helper()
	must(t, s.Close())
	return open(t, s.dir)
}

// saying returns an image whose file /say holds text, on a base that all share.
func saying(text string) it.Image {
	return it.New(it.Layer{it.File("base", "base"), it.File("say", "?")}, it.Layer{it.File("say", text)})
}

// says returns the file /say as a container would see it.
func says(t testing.TB, img Image) string {
	t.Helper()
	data, err := os.ReadFile(it.Mount(t, img.LayerRoot, img.Layers) + "/say")
	must(t, err)
	return string(data)
}

func login(password model.Secret) []model.Credential {
	return []model.Credential{{Username: user, Password: password}}
}

func acquire(t testing.TB, s *Store, r Request) Image {
	t.Helper()
	img, err := s.Acquire(t.Context(), r)
	must(t, err)
	return img
}

// Imported names are on loopback, so that not even a bug reaches a public registry.
const local = "localhost:1/app"

// readImport does the server's part of an import.
func readImport(t testing.TB, data []byte, name string) (ImportRequest, error) {
	t.Helper()
	ref, err := oci.ParseReference(name)
	must(t, err)
	blobs := archive.Blobs(t.TempDir())
	digest, err := archive.Read(t.Context(), bytes.NewReader(data), blobs, ref, func() error { return nil })
	if err == nil {
		_, err = archive.Check(t.Context(), blobs, digest)
	}
	return ImportRequest{Import: model.Import{ImageKey: model.ImageKey{Name: ref.String()}, Digest: digest.String()}, Source: blobs}, err
}

func offer(t testing.TB, img it.Image, name string) ImportRequest {
	t.Helper()
	r, err := readImport(t, img.OCILayout(t, name), name)
	must(t, err)
	return r
}

// use acquires an import for a holder, which may be empty.
func use(t testing.TB, s *Store, r ImportRequest, holder string) Image {
	t.Helper()
	r.User = User{Holder: holder, Namespace: "team"}
	img, err := s.AcquireImport(t.Context(), r)
	must(t, err)
	return img
}

func importImage(t testing.TB, s *Store, img it.Image) Image {
	t.Helper()
	return use(t, s, offer(t, img, local), "")
}

// remove reports whether the image of that name has gone.
func remove(t testing.TB, s *Store, name string) bool {
	t.Helper()
	name, _ = ParseName(name)
	removed, _, err := s.Remove(model.ImageKey{Name: name})
	if err != nil {
		t.Error(err)
	}
	return len(removed) == 1
}

func mustRemove(t testing.TB, s *Store, name string) {
	t.Helper()
	if !remove(t, s, name) {
		t.Fatalf("%s was not removed", name)
	}
}

// prune removes all that can go.
func prune(s *Store) (removed []model.Image, err error) {
	all, listErr := s.List()
	var keys []model.ImageKey
	for _, i := range all {
		keys = append(keys, i.ImageKey)
	}
	removed, _, err = s.Remove(keys...)
	_, sweepErr := s.Sweep()
	return removed, errors.Join(listErr, err, sweepErr)
}

// wantEmpty fails if anything but the store's own skeleton is left.
func wantEmpty(t testing.TB, s *Store) {
	t.Helper()
	left, err := filepath.Glob(s.dir + "/*/*")
	if len(left)+len(s.refs)+len(s.layers) > 0 || err != nil {
		t.Errorf("left in the store: %v, references %v, layers %v (%v)", left, s.refs, s.layers, err)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// gate holds back downloads of blob until release is called.
func gate(reg *it.Registry, blob it.Blob) (release func()) {
	open := make(chan struct{})
	reg.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, blob.Digest.Hex) {
			select {
			case <-open:
			case <-r.Context().Done():
			}
		}
		next.ServeHTTP(w, r)
	})
	return sync.OnceFunc(func() { close(open) })
}
