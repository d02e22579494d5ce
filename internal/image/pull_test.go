package image

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/image/oci"
	"github.com/berth/berth/internal/model"
)

func answering(status int) it.Hook {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(status) }
}

func TestPullEachCompression(t *testing.T) {
	reg := it.NewRegistry(t, user, password)
	for _, c := range []it.Compression{it.Gzip, it.Zstd, it.Plain} {
		img, ref := saying("hello"), fmt.Sprint(reg.Host, "/app:", c)
		img.Compression = c
		digest := img.Push(t, ref, user, password)
		var last model.Progress
		s := open(t, t.TempDir())
		got := acquire(t, s, Request{Reference: ref, Credentials: login(password), Progress: func(p model.Progress) { last = p }})
		layers := img.Parts(t).Layers
		if size := layers[0].Size + layers[1].Size; says(t, got) != "hello" || got.Digest != digest || last != (model.Progress{Done: size, Total: size}) {
			t.Errorf("compression %d: got %+v, progress %+v", c, got, last)
		}
		mustRemove(t, s, ref)
		wantEmpty(t, s)
	}
}

func TestRepushedTagGivesTheNewImage(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, ref := open(t, t.TempDir()), reg.Host+"/app:latest"
	first := saying("one").Push(t, ref, "", "")
	one := acquire(t, s, Request{Reference: ref, User: User{Holder: "old"}})
	second := saying("two").Push(t, ref, "", "")
	two := acquire(t, s, Request{Reference: ref})
	if says(t, one) != "one" || says(t, two) != "two" || one.Digest != first || two.Digest != second {
		t.Errorf("got %+v, then %+v", one, two)
	}
	if n := reg.Count("GET", saying("").Parts(t).Layers[0].Digest.Hex); n != 1 {
		t.Errorf("the base was downloaded %d times", n)
	}
	must(t, s.Release("old"))
	if exists(one.LayerRoot + "/" + one.Layers[0]) {
		t.Error("the replaced image outlived its holder")
	}
}

func TestCachedImageCostsOneRequestAndNoFlush(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, tag := open(t, t.TempDir()), reg.Host+"/app:1"
	pinned := tag + "@" + saying("one").Push(t, tag, "", "")
	for ref, want := range map[string]int{tag: 1, pinned: 0} {
		s.disk = testDisk{}
		acquire(t, s, Request{Reference: ref})
		before := reg.Count("", "")
		s.disk = testDisk{func(step, _ string) error { t.Errorf("%s on the hot path", step); return nil }}
		acquire(t, s, Request{Reference: ref, User: User{Holder: "job"}, Progress: func(model.Progress) { t.Error("progress without a download") }})
		must(t, s.Release("job"))
		if got := reg.Count("", "") - before; got != want {
			t.Errorf("%s took %d requests, want %d", ref, got, want)
		}
	}
}

func TestMultiPlatformIndex(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, ref := open(t, t.TempDir()), reg.Host+"/app:1"
	mips, s390 := saying("mips"), saying("s390x")
	mips.Architecture, s390.Architecture = "mips", "s390x"
	it.PushIndex(t, ref, "", "", mips, s390)
	_, err := s.Acquire(t.Context(), Request{Reference: ref})
	wantError(t, err, "no build for linux/"+runtime.GOARCH+", only for linux/mips, linux/s390x")

	digest := it.PushIndex(t, ref, "", "", mips, saying("ours"), s390)
	if img := acquire(t, s, Request{Reference: ref}); says(t, img) != "ours" || img.Digest != digest || img.Warning != "" {
		t.Errorf("got %+v", img)
	}
	mips.Push(t, ref, "", "")
	if img := acquire(t, s, Request{Reference: ref}); !strings.Contains(img.Warning, `built for "mips"`) {
		t.Errorf("warning = %q", img.Warning)
	}
}

func TestCacheAnswersOnlyWhenTheRegistryCannot(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, r := open(t, t.TempDir()), Request{Reference: reg.Host + "/app:1"}
	saying("one").Push(t, r.Reference, "", "")
	acquire(t, s, r)
	wantCached := func(why string) {
		t.Helper()
		if img := acquire(t, s, r); says(t, img) != "one" || !strings.Contains(img.Warning, why) {
			t.Errorf("warning = %q, want %q", img.Warning, why)
		}
	}
	for _, status := range []int{429, 500, 503} {
		reg.Intercept(answering(status))
		wantCached(fmt.Sprint(status))
	}
	for status, advice := range map[int]string{401: "docker login", 403: "docker login", 404: "name and tag"} {
		reg.Intercept(answering(status))
		_, err := s.Acquire(t.Context(), r)
		wantError(t, err, advice)
		if HTTPStatus(err) != status {
			t.Errorf("status = %d, want %d", HTTPStatus(err), status)
		}
	}
	reg.Intercept(nil)
	acquire(t, s, r)

	// Docker Hub limits downloads but still resolves tags.
	saying("two").Push(t, r.Reference, "", "")
	reg.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet && r.URL.Path != "/v2/" {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		next.ServeHTTP(w, r)
	})
	wantCached("429")

	s.patience = time.Millisecond
	reg.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	wantCached("in time")

	reg.Stop()
	s = reopen(t, s)
	wantCached("cannot be reached")
}

func TestWrongContentIsRefused(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, ref := open(t, t.TempDir()), reg.Host+"/app:1"
	good, evil := saying("good").Parts(t), saying("evil").Parts(t)
	saying("good").Push(t, ref, "", "")
	refused := func() {
		t.Helper()
		_, err := s.Acquire(t.Context(), Request{Reference: ref})
		wantError(t, err, "does not match its digest")
		removed, err := prune(s)
		if len(removed) > 0 || err != nil {
			t.Errorf("the store had %v, %v", removed, err)
		}
		wantEmpty(t, s)
	}
	for _, swap := range [][2]it.Blob{{good.Manifest, evil.Manifest}, {good.Config, evil.Config}, {good.Layers[1], evil.Layers[1]}} {
		reg.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.HasSuffix(r.URL.Path, swap[0].Digest.Hex) {
				_, _ = w.Write(swap[1].Data)
				return
			}
			next.ServeHTTP(w, r)
		})
		refused()
	}
	reg.Intercept(nil)
	lying := saying("good")
	lying.DiffIDs = []v1.Hash{oci.Digest(lying.Layers[0].Tar(t)), oci.Digest(nil)}
	lying.Push(t, ref, "", "")
	refused()
}
