package image

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/model"
)

func require(t *testing.T, s *Store, images ...model.RequiredImage) {
	t.Helper()
	must(t, s.Require(images, true))
}

func withPassword(ref string, password model.Secret) model.RequiredImage {
	return model.RequiredImage{Name: ref, Credential: &login(password)[0]}
}

func only(t *testing.T, s *Store) model.Image {
	t.Helper()
	list, err := s.List()
	if err != nil || len(list) != 1 {
		t.Fatalf("images = %+v (%v), want one", list, err)
	}
	return list[0]
}

func wantMarks(t *testing.T, s *Store, want string) {
	t.Helper()
	i := only(t, s)
	if got := fmt.Sprintf("required=%v private=%v uses=%d", i.Required, i.Private, i.Uses); got != want {
		t.Errorf("marks: %s, want %s", got, want)
	}
}

func TestImageThatAJobPulledFirstBecomesRequiredAndKeepsItsHistory(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, ref := open(t, t.TempDir()), reg.Host+"/app:1"
	saying("hello").Push(t, ref, "", "")
	for _, job := range []string{"a", "a", "b"} {
		acquire(t, s, Request{Reference: ref, User: User{Holder: job}})
	}
	must(t, errors.Join(s.Release("a"), s.Release("b")))
	used := only(t, s).UsedAt

	require(t, s, model.RequiredImage{Name: ref})
	must(t, s.Fetch(t.Context(), ref, nil))
	s = reopen(t, s)
	must(t, s.Require(nil, false))
	wantMarks(t, s, "required=true private=false uses=2")
	if now := only(t, s).UsedAt; !now.Equal(used) {
		t.Errorf("last use moved from %v to %v", used, now)
	}

	_, pruneErr := prune(s)
	_, _, evictErr := s.Evict(model.ImageKey{Name: ref}, used)
	must(t, errors.Join(pruneErr, evictErr))
	if remove(t, s, ref) {
		t.Error("a required image was removed")
	}
	require(t, s)
	s = reopen(t, s)
	wantMarks(t, s, "required=false private=false uses=2")
	mustRemove(t, s, ref)
	wantEmpty(t, s)
}

func TestImageRequiredWithCredentialsServesEveryJobAndLeavesWithTheRequirement(t *testing.T) {
	reg := it.NewRegistry(t, user, password)
	s, ref := open(t, t.TempDir()), reg.Host+"/app:1"
	saying("one").Push(t, ref, user, password)
	require(t, s, withPassword(ref, "wrong"))
	wantError(t, s.Fetch(t.Context(), ref, nil), "required_images")

	require(t, s, withPassword(ref, password))
	must(t, s.Fetch(t.Context(), ref, nil))
	wantMarks(t, s, "required=true private=true uses=1")
	saying("two").Push(t, ref, user, password)
	if got := says(t, acquire(t, s, Request{Reference: ref, User: User{Holder: "job"}})); got != "two" {
		t.Errorf("a job without credentials got %q", got)
	}
	reg.Intercept(answering(503))
	must(t, s.Fetch(t.Context(), ref, nil))
	s = reopen(t, s) // as with a market that has not answered yet
	acquire(t, s, Request{Reference: ref, User: User{Holder: "job"}})
	wantMarks(t, s, "required=true private=true uses=2")
	reg.Intercept(nil)

	require(t, s)
	wantMarks(t, s, "required=false private=true uses=2")
	_, err := s.Acquire(t.Context(), Request{Reference: ref, User: User{Holder: "late"}})
	wantError(t, err, "401")
	must(t, s.Release("job"))
	wantEmpty(t, s)
}

func TestRequirementDecidesWhetherAnImageIsPrivate(t *testing.T) {
	for _, jobHasCredentials := range []bool{false, true} {
		reg := it.NewRegistry(t, "", "")
		s, ref := open(t, t.TempDir()), reg.Host+"/app:1"
		saying("hello").Push(t, ref, "", "")
		request, entry := Request{Reference: ref, User: User{Holder: "job"}}, withPassword(ref, password)
		if jobHasCredentials {
			request.Credentials, request.Private, entry.Credential = login(password), true, nil
		}
		acquire(t, s, request)
		require(t, s, entry)
		must(t, s.Release("job"))
		wantMarks(t, s, fmt.Sprintf("required=true private=%v uses=1", !jobHasCredentials))
		require(t, s)
		if jobHasCredentials {
			wantMarks(t, s, "required=false private=false uses=1")
		} else {
			wantEmpty(t, s)
		}
	}
}

// Naming an image in a list is not enough to get at what another pulled.
func TestRequirementOpensNoCachedImageThatTheRegistryWouldRefuse(t *testing.T) {
	reg := it.NewRegistry(t, user, password)
	s, ref := open(t, t.TempDir()), reg.Host+"/app:1"
	saying("secret").Push(t, ref, user, password)
	owner := Request{Reference: ref, Credentials: login(password)}
	acquire(t, s, owner)
	for _, entry := range []model.RequiredImage{{Name: ref}, withPassword(ref, "wrong")} {
		require(t, s, entry)
		for want, hook := range map[string]it.Hook{"401": nil, "consent": answering(503)} {
			reg.Intercept(hook)
			wantError(t, s.Fetch(t.Context(), ref, nil), want)
			_, err := s.Acquire(t.Context(), Request{Reference: ref})
			wantError(t, err, want)
		}
		reg.Intercept(nil)
		acquire(t, s, owner)
	}
}

// Whatever the order of jobs, lists, prunes and restarts, the records are those
// that the rules give.
func TestMarksProperty(t *testing.T) {
	type marks struct {
		required, private bool
		uses              int
	}
	reg := it.NewRegistry(t, "", "")
	ref := reg.Host + "/app:1"
	saying("hello").Push(t, ref, "", "")
	for seed := range uint64(25) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := open(t, t.TempDir())
		var (
			want, listed *marks
			jobs, steps  []string
		)
		arrive := func(private bool) {
			if want == nil {
				want = &marks{private: private}
			}
			want.private = want.private && (private || want.required)
		}
		for step := range 30 {
			flip := random.IntN(2) == 0
			action := []string{"job", "end", "list", "unlist", "fetch", "prune", "restart"}[random.IntN(7)]
			steps = append(steps, fmt.Sprint(action, ":", flip))
			switch action {
			case "job":
				jobs = append(jobs, fmt.Sprint(step))
				acquire(t, s, Request{Reference: ref, User: User{Holder: fmt.Sprint(step)}, Private: flip})
				arrive(flip)
				want.uses++
			case "end":
				for _, job := range jobs {
					must(t, s.Release(job))
				}
				jobs = nil
			case "list":
				entry := model.RequiredImage{Name: ref}
				if listed = (&marks{private: flip}); flip {
					entry = withPassword(ref, password)
				}
				require(t, s, entry)
			case "unlist":
				must(t, s.Require(nil, flip))
				if listed = nil; flip && want != nil {
					want.required = false
				}
			case "fetch":
				if listed != nil {
					must(t, s.Fetch(t.Context(), ref, nil))
					arrive(false)
					want.uses = max(want.uses, 1)
				}
			case "prune":
				_, err := prune(s)
				must(t, err)
			case "restart":
				s, listed = reopen(t, s), nil
			}
			if want != nil && listed != nil {
				want.required, want.private = true, listed.private
			}
			if want != nil && !want.required && len(jobs) == 0 && (want.private || action == "prune") {
				want = nil
			}

			var got *marks
			if list, _ := s.List(); len(list) > 0 {
				got = &marks{list[0].Required, list[0].Private, list[0].Uses}
			}
			if fmt.Sprint(got) != fmt.Sprint(want) {
				t.Fatalf("seed %d: after %v the record is %+v, want %+v", seed, steps, got, want)
			}
		}
	}
}

func TestEvictSparesWhatWasUsedSinceTheDecision(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, ref := open(t, t.TempDir()), reg.Host+"/app:1"
	saying("hello").Push(t, ref, "", "")
	wantEvicted := func(lastUse time.Time, want bool) {
		t.Helper()
		if evicted, freed, err := s.Evict(model.ImageKey{Name: ref}, lastUse); evicted != want || freed > 0 != want || err != nil {
			t.Fatalf("Evict = %v, %d, %v; want %v", evicted, freed, err, want)
		}
	}
	acquire(t, s, Request{Reference: ref, User: User{Holder: "job"}})
	began := time.Now().Add(-72 * time.Hour)
	s.records[ref].CreatedAt = began
	must(t, os.Chtimes(s.recordPath(ref), began, began))
	wantEvicted(time.Now(), false)
	must(t, s.Release("job"))
	wantEvicted(began.Add(time.Hour), false) // the job's end was a use
	wantEvicted(only(t, s).UsedAt, true)
	wantEmpty(t, s)
}

func TestLostImageIsForgottenOrIfRequiredMended(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s, kept, other := open(t, t.TempDir()), reg.Host+"/kept:1", reg.Host+"/other:1"
	require(t, s, model.RequiredImage{Name: kept})
	for _, ref := range []string{kept, other} {
		saying(ref).Push(t, ref, "", "")
		acquire(t, s, Request{Reference: ref})
	}
	must(t, s.ForgetLost())
	layers, _ := filepath.Glob(s.path(layersDir, "*"))
	if len(layers) != 3 {
		t.Fatalf("layers = %q, want three", layers)
	}
	for _, dir := range layers {
		must(t, os.RemoveAll(dir))
	}
	must(t, errors.Join(s.ForgetLost(), s.Fetch(t.Context(), kept, nil)))
	reg.Stop()
	if got := says(t, acquire(t, s, Request{Reference: only(t, s).Name})); got != kept {
		t.Errorf("the required image says %q", got)
	}
}

func TestMirrorsComeFirstAndGetNoCredentials(t *testing.T) {
	origin, broken, mirror := it.NewRegistry(t, user, password), it.NewRegistry(t, "", ""), it.NewRegistry(t, "", "")
	s := open(t, t.TempDir(), "elsewhere.test=http://"+origin.Host, origin.Host+"=http://"+broken.Host, origin.Host+"=http://"+mirror.Host+"/cache")
	saying("mirrored").Push(t, mirror.Host+"/cache/both:1", "", "")
	saying("cut short").Push(t, broken.Host+"/both:1", "", "")
	for _, name := range []string{"/both:1", "/own:1"} {
		saying("original").Push(t, origin.Host+name, user, password)
	}
	broken.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/blobs/") {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		next.ServeHTTP(w, r)
	})
	mirror.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") != "" {
			t.Errorf("the mirror got credentials with %s", r.URL)
		}
		next.ServeHTTP(w, r)
	})
	for name, want := range map[string]string{"/both:1": "mirrored", "/own:1": "original"} {
		img := acquire(t, s, Request{Reference: origin.Host + name, Credentials: login(password)})
		if got := says(t, img); got != want || img.Name != origin.Host+name {
			t.Errorf("%s says %q, want %q", img.Name, got, want)
		}
	}
	_, err := s.Acquire(t.Context(), Request{Reference: origin.Host + "/own:1"})
	wantError(t, err, "401")
	wantError(t, err, "mirror "+mirror.Host+" answered 404")
}
