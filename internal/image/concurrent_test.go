package image

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/model"
)

// startAcquire returns once the call has joined its downloads.
func startAcquire(ctx context.Context, s *Store, r Request) (wait func() (Image, error)) {
	var img Image
	var err error
	joined, done := make(chan struct{}), make(chan struct{})
	signal := sync.OnceFunc(func() { close(joined) })
	r.Progress = func(model.Progress) { signal() }
	go func() {
		defer close(done)
		defer signal()
		img, err = s.Acquire(ctx, r)
	}()
	<-joined
	return func() (Image, error) { <-done; return img, err }
}

func TestConcurrentCallersShareDownloads(t *testing.T) {
	reg := it.NewRegistry(t, user, password)
	s := open(t, t.TempDir())
	request := func(text string) Request {
		return Request{Reference: reg.Host + "/" + text + ":1", Credentials: login(password)}
	}
	texts := []string{"one", "two"}
	for _, text := range texts {
		saying(text).Push(t, request(text).Reference, user, password)
	}
	parts := saying("one").Parts(t)
	release := gate(reg, parts.Layers[0])

	ctx, cancel := context.WithCancel(t.Context())
	first := startAcquire(ctx, s, request("one"))
	var others []func() (Image, error)
	for i := range 10 {
		others = append(others, startAcquire(t.Context(), s, request(texts[i%2])))
	}
	if _, err := s.Acquire(t.Context(), Request{Reference: request("one").Reference}); HTTPStatus(err) != http.StatusUnauthorized {
		t.Errorf("a caller without credentials got %v", err)
	}
	cancel()
	if _, err := first(); !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled caller got %v", err)
	}
	release()
	for i, wait := range others {
		img, err := wait()
		must(t, err)
		if got := says(t, img); got != texts[i%2] {
			t.Errorf("caller %d sees %q", i, got)
		}
	}
	for _, b := range append(parts.Layers, parts.Config, parts.Manifest) {
		if n := reg.Count("GET", b.Digest.Hex); n != 1 {
			t.Errorf("%s was downloaded %d times", b.MediaType, n)
		}
	}
	_, err := prune(s)
	must(t, err)
	wantEmpty(t, s)
}

func TestOneCallersRefusalDoesNotFailAnother(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s := open(t, t.TempDir())
	saying("one").Push(t, reg.Host+"/denied:1", "", "")
	saying("one").Push(t, reg.Host+"/allowed:1", "", "")
	base, refuse := saying("one").Parts(t).Layers[0], make(chan struct{})
	reg.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/denied/blobs/"+base.Digest.String()) {
			<-refuse
			w.WriteHeader(http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
	denied := startAcquire(t.Context(), s, Request{Reference: reg.Host + "/denied:1"})
	allowed := startAcquire(t.Context(), s, Request{Reference: reg.Host + "/allowed:1"})
	close(refuse)
	_, err := denied()
	wantError(t, err, "403")
	_, err = allowed()
	must(t, err)
}

func TestCloseEndsAPull(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, ref := open(t, t.TempDir()), reg.Host+"/app:1"
	saying("one").Push(t, ref, "", "")
	gate(reg, saying("one").Parts(t).Layers[1])
	wait := startAcquire(t.Context(), s, Request{Reference: ref})
	s = reopen(t, s)
	if _, err := wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v", err)
	}
	wantEmpty(t, s)
}

func TestHeldLayersSurviveAnyMixOfCalls(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s := open(t, t.TempDir())
	for i := range 3 {
		saying(fmt.Sprint(i)).Push(t, fmt.Sprint(reg.Host, "/app:", i), "", "")
	}
	var workers sync.WaitGroup
	for seed := range uint64(4) {
		workers.Go(func() {
			rng, holder := rand.New(rand.NewPCG(seed, 0)), fmt.Sprint("job/", seed)
			for range 25 {
				text := fmt.Sprint(rng.IntN(3))
				ref := reg.Host + "/app:" + text
				img, err := s.Acquire(t.Context(), Request{Reference: ref, User: User{Holder: holder}, Private: rng.IntN(2) == 0})
				if err != nil {
					t.Error(err)
					return
				}
				_, err = prune(s)
				data, _ := os.ReadFile(img.LayerRoot + "/" + img.Layers[0] + "/say")
				if string(data) != text || !exists(img.LayerRoot+"/"+img.Layers[1]+"/base") {
					t.Errorf("held image %s lost its files", text)
				}
				if err := errors.Join(err, s.Release(holder)); err != nil {
					t.Error(err)
				}
				remove(t, s, ref) // it may be gone, or in use
			}
		})
	}
	workers.Wait()
	_, err := prune(s)
	must(t, err)
	wantEmpty(t, s)
}
