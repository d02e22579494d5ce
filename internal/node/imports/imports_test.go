package imports

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth/berth/internal/image"
	"github.com/berth/berth/internal/image/archive"
	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/image/oci"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/outbound"
)

func TestMain(m *testing.M) {
	it.Isolate()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A server has at most one import. Its link breaks after every so many bytes, if that is not zero.
type server struct {
	current    model.Import
	blobs      archive.Blobs
	breakAfter int64
	failure    error

	mu          sync.Mutex
	calls, sent int
}

func (s *server) offer(t *testing.T, word string) model.Import {
	s.blobs = archive.Blobs(t.TempDir())
	data := it.New(it.Layer{it.File("word", word)}).OCILayout(t, "app")
	digest, err := archive.Read(t.Context(), bytes.NewReader(data), s.blobs, oci.Reference{}, func() error { return nil })
	must(t, err)
	s.current = model.Import{ImageKey: model.ImageKey{Name: "app:latest"}, Digest: digest.String()}
	return s.current
}

func (s *server) FindImport(context.Context, link.ImportName) (model.Import, error) {
	if s.calls++; s.current.Digest == "" {
		return s.current, model.ErrNotFound
	}
	return s.current, nil
}

func (s *server) OpenImport(_ context.Context, blob link.ImportBlob) (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	if s.failure != nil {
		return nil, s.failure
	}
	digest, _ := v1.NewHash(blob.Digest)
	data, err := os.ReadFile(s.blobs.Path(digest))
	if err != nil || s.current.Digest == "" {
		return nil, model.ErrNotFound
	}
	var end io.Reader = strings.NewReader("")
	if data = data[blob.Offset:]; s.breakAfter > 0 && int64(len(data)) > s.breakAfter {
		data, end = data[:s.breakAfter], iotest.ErrReader(model.Refuse(model.ErrUnavailable, link.ErrBroken))
	}
	s.sent += len(data)
	return io.NopCloser(io.MultiReader(bytes.NewReader(data), end)), nil
}

func openStore(t *testing.T) *image.Store {
	policy, err := outbound.New(outbound.Config{})
	must(t, err)
	store, err := image.Open(t.TempDir(), image.Options{UserNamespace: it.InUserNamespace(), Outbound: policy})
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

func word(t *testing.T, store *image.Store, s *server, planned model.Import) (string, error) {
	request := image.ImportRequest{Import: planned, User: image.User{Holder: "a"}}
	img, err := Acquire(t.Context(), store, s, link.ImportName{Allocation: "a", Name: "app"}, request)
	if err != nil {
		return "", err
	}
	data, err := os.ReadFile(img.LayerRoot + "/" + img.Layers[0] + "/word")
	return string(data), err
}

func TestTransferGoesOnWhereTheLinkBrokeAndTheCopyNeedsNoServer(t *testing.T) {
	noise := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	store, s := openStore(t), &server{breakAfter: 30_000}
	planned := s.offer(t, string(noise))
	if got, err := word(t, store, s, planned); got != string(noise) || err != nil || s.sent > 110_000 {
		t.Fatalf("got %d bytes and %v, after %d were sent", len(got), err, s.sent)
	}
	s.calls = 0
	if _, err := word(t, store, s, planned); err != nil || s.calls > 0 {
		t.Errorf("the second use gives %v, after %d calls", err, s.calls)
	}
}

func TestImportThatChangedSinceThePlanWasRead(t *testing.T) {
	s := &server{}
	planned := s.offer(t, "old")
	s.offer(t, "new")
	if got, err := word(t, openStore(t), s, planned); got != "new" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	s.current = model.Import{}
	if _, err := word(t, openStore(t), s, planned); err == nil || !strings.Contains(err.Error(), "has been removed") {
		t.Errorf("got %v", err)
	}
}

func TestBlobThatIsNotWhatItsDigestSaysIsRefused(t *testing.T) {
	store, s := openStore(t), &server{}
	planned := s.offer(t, "word")
	layer := it.New(it.Layer{it.File("word", "word")}).Parts(t).Layers[0].Digest
	must(t, os.WriteFile(s.blobs.Path(layer), it.Gzip.Compress(t, it.Layer{it.File("word", "evil")}.Tar(t)), 0o600))
	if _, err := word(t, store, s, planned); !errors.Is(err, oci.ErrMismatch) || !strings.Contains(err.Error(), "import it again") {
		t.Errorf("got %v", err)
	}
}

func TestFailureOfTheServersStoreIsNotBlamedOnTheImage(t *testing.T) {
	s := &server{failure: errors.New("the bucket is on fire")}
	if _, err := word(t, openStore(t), s, s.offer(t, "word")); !errors.Is(err, s.failure) || errors.Is(err, image.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}
