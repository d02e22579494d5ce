package image

import (
	"net/http"
	"os"
	"strings"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/model"
)

func TestCachedPrivateImageNeedsConsent(t *testing.T) {
	reg := it.NewRegistry(t, user, password)
	s, tag := open(t, t.TempDir()), reg.Host+"/app:1"
	pinned := tag + "@" + saying("secret").Push(t, tag, user, password)
	for _, ref := range []string{tag, pinned} {
		owner := Request{Reference: ref, Credentials: login(password)}
		reg.Intercept(nil)
		name := acquire(t, s, owner).Name
		for want, hook := range map[string]it.Hook{"401": nil, "consent": answering(503)} {
			reg.Intercept(hook)
			for _, credentials := range [][]model.Credential{nil, login("wrong")} {
				_, err := s.Acquire(t.Context(), Request{Reference: ref, Credentials: credentials})
				wantError(t, err, want)
			}
		}
		reg.Intercept(answering(503))
		if acquire(t, s, owner).Warning == "" {
			t.Error("no warning for the owner")
		}
		if data, err := os.ReadFile(s.recordPath(name)); err != nil || strings.Contains(string(data), password) {
			t.Errorf("record: %s, %v", data, err)
		}

		// Once refused, the owner is a stranger too.
		for _, status := range []int{403, 503} {
			reg.Intercept(answering(status))
			if _, err := s.Acquire(t.Context(), owner); HTTPStatus(err) != status {
				t.Errorf("error = %v, want status %d", err, status)
			}
		}
	}
}

// A manifest can name any layer. One that lists a private layer must not get
// it from the cache unless its own repository has the blob.
func TestNamingAPrivateLayerDoesNotGiveIt(t *testing.T) {
	home, elsewhere := it.NewRegistry(t, user, password), it.NewRegistry(t, "", "")
	s, img := open(t, t.TempDir()), saying("secret")
	img.Push(t, home.Host+"/app:1", user, password)
	acquire(t, s, Request{Reference: home.Host + "/app:1", Credentials: login(password)})
	importImage(t, s, img)

	layer := img.Parts(t).Layers[1].Digest.Hex
	for reg, credentials := range map[*it.Registry][]model.Credential{home: login(password), elsewhere: nil} {
		img.Push(t, reg.Host+"/thief:1", user, password)
		reg.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if !strings.HasSuffix(r.URL.Path, layer) {
				next.ServeHTTP(w, r)
			} else if reg == home {
				w.WriteHeader(http.StatusNotFound)
			} // the other claims to have it, and sends nothing
		})
		_, err := s.Acquire(t.Context(), Request{Reference: reg.Host + "/thief:1", Credentials: credentials})
		wantError(t, err, "layer 2")
	}
}

func TestPrivateImageLeavesWithItsLastHolder(t *testing.T) {
	reg := it.NewRegistry(t, user, password)
	s, ref := open(t, t.TempDir()), reg.Host+"/app:1"
	saying("secret").Push(t, ref, user, password)
	private := func(holder string) Request {
		return Request{Reference: ref, Credentials: login(password), User: User{Holder: holder}, Private: true}
	}
	acquire(t, s, private("a"))
	img := acquire(t, s, private("b"))
	reg.Intercept(answering(503))
	_, err := s.Acquire(t.Context(), private("c"))
	wantError(t, err, "consent")
	reg.Intercept(nil)

	must(t, s.Release("a"))
	s = reopen(t, s)
	if says(t, img) != "secret" {
		t.Error("the image left before its last holder")
	}
	must(t, s.Release("b"))
	wantEmpty(t, s)

	acquire(t, s, private("a"))
	acquire(t, s, Request{Reference: ref, Credentials: login(password)})
	acquire(t, s, private("b"))
	must(t, s.Release("a"))
	must(t, s.Release("b"))
	if list, _ := s.List(); len(list) != 1 {
		t.Errorf("an image that was also pulled plainly is gone: %v", list)
	}
}
