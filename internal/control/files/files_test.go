package files_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/control/files"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

// A tree is the contents of one directory's files, by name.
type tree map[string]string

func (tr tree) entries() []model.TreeEntry {
	entries := []model.TreeEntry{{Name: ".", Mode: fs.ModeDir | 0o755}}
	for _, name := range slices.Sorted(maps.Keys(tr)) {
		entries = append(entries, model.TreeEntry{Name: name, Mode: 0o644, Size: int64(len(tr[name])), Content: sha256.Sum256([]byte(tr[name]))})
	}
	return entries
}

// A server has a service, and the jobs that its store would have.
type server struct {
	*files.Service
	t              rapid.TB
	dir, namespace string
	jobs           map[string]bool
}

func newServer(t rapid.TB, dir string) *server {
	s := &server{t: t, dir: dir, namespace: "default", jobs: map[string]bool{}}
	s.restart()
	return s
}

func (s *server) must(errs ...error) {
	s.t.Helper()
	if err := errors.Join(errs...); err != nil {
		s.t.Fatal(err)
	}
}

func (s *server) restart() {
	s.Service = files.New(blob.Dir(s.dir))
}

func (s *server) putTree(tr tree) (digest string, missing []int) {
	digest, missing, err := s.PutTree(context.Background(), s.namespace, func(yield func(model.TreeEntry, error) bool) {
		for _, e := range tr.entries() {
			if !yield(e, nil) {
				return
			}
		}
	})
	s.must(err)
	return digest, missing
}

// upload returns the digest, and the contents that had to be sent.
func (s *server) upload(tr tree) (digest, sent string) {
	digest, missing := s.putTree(tr)
	for _, i := range missing {
		sent += tr[tr.entries()[i].Name]
	}
	s.must(s.PutContents(context.Background(), s.namespace, digest, missing, strings.NewReader(sent)))
	return digest, sent
}

func (s *server) job(id string) model.Job {
	return model.Job{ID: id, Namespace: s.namespace, Allocations: []string{id + ".1"}}
}

func (s *server) claim(job, digest string) error {
	err := s.Claim(context.Background(), s.job(job), []model.Mount{{Kind: model.MountCopy, Source: digest, Path: "/src"}})
	s.jobs[job] = err == nil
	return err
}

func (s *server) submit(job string, tr tree) string {
	digest, _ := s.upload(tr)
	s.must(s.claim(job, digest))
	return digest
}

func (s *server) drop(job string) {
	s.must(s.Drop(context.Background(), s.job(job)))
	delete(s.jobs, job)
}

func (s *server) find(_ context.Context, id string) (model.Job, error) {
	if !s.jobs[id] {
		return model.Job{}, model.ErrNotFound
	}
	return s.job(id), nil
}

func (s *server) collect(later time.Duration) {
	s.must(s.Collect(context.Background(), s.find, time.Now().Add(later)))
}

func (s *server) session() link.FileSession {
	return s.Session(func(id string) (model.Allocation, error) {
		return model.Allocation{ID: id, Namespace: s.namespace, Owner: strings.TrimSuffix(id, ".1")}, nil
	})
}

func (s *server) read(job, digest string) (tree, error) {
	got := tree{}
	return got, s.session().ReadTree(context.Background(), job+".1", digest, func(e model.TreeEntry, r io.Reader) error {
		data, err := io.ReadAll(r)
		if e.Mode.IsRegular() {
			got[e.Name] = string(data)
		}
		return err
	})
}

func (s *server) wantTree(job, digest string, want tree) {
	s.t.Helper()
	got, err := s.read(job, digest)
	if s.must(err); !maps.Equal(got, want) {
		s.t.Fatalf("job %s reads (-want +got):\n%s", job, cmp.Diff(want, got))
	}
}

// stored returns the size of each file on the disk.
func (s *server) stored() (sizes map[string]int64, total int64) {
	sizes = map[string]int64{}
	s.must(filepath.Walk(s.dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			sizes[path], total = info.Size(), total+info.Size()
		}
		return err
	}))
	return sizes, total
}

func (s *server) wantNothingStored() {
	s.t.Helper()
	if left, _ := s.stored(); len(left) > 0 {
		s.t.Fatalf("left on the disk: %v", left)
	}
}

const twoDays = 48 * time.Hour

func TestOnlyWhatANamespaceLacksIsSent(t *testing.T) {
	s := newServer(t, t.TempDir())
	want := func(tr tree, want string) {
		t.Helper()
		if _, sent := s.upload(tr); sent != want {
			t.Errorf("sent %q of %v, want %q", sent, tr, want)
		}
	}
	want(tree{"a": "one", "b": "two", "twin": "one", "empty": ""}, "onetwo")
	want(tree{"moved": "one", "b": "three"}, "three")
	s.restart()
	want(tree{"x": "two", "y": "three"}, "")
	s.namespace = "other"
	want(tree{"x": "two"}, "two")
}

func TestJobGetsOnlyAWholeTreeOfItsOwn(t *testing.T) {
	s := newServer(t, t.TempDir())
	digest, missing := s.putTree(tree{"a": "right"})
	for _, data := range []string{"wrong", "rig", ""} {
		if err := s.PutContents(context.Background(), s.namespace, digest, missing, strings.NewReader(data)); !errors.Is(err, model.ErrInvalid) {
			t.Errorf("sending %q: %v", data, err)
		}
	}
	for _, entries := range [][]int{{-1}, {0}, {2}, {1, 1}} {
		if err := s.PutContents(context.Background(), s.namespace, digest, entries, strings.NewReader("right")); !errors.Is(err, model.ErrInvalid) {
			t.Errorf("sending the entries %v: %v", entries, err)
		}
	}
	for name, want := range map[string]error{digest: model.ErrConflict, strings.Repeat("0", 64): model.ErrConflict, "../packs": model.ErrInvalid} {
		if err := s.claim("early", name); !errors.Is(err, want) {
			t.Errorf("claiming %s: %v, want %v", name, err, want)
		}
	}
	s.submit("owner", tree{"a": "right"})
	if _, err := s.read("other", digest); !errors.Is(err, model.ErrNotFound) {
		t.Errorf("another job reads the tree: %v", err)
	}
	s.namespace = "other"
	if err := s.claim("stranger", digest); !errors.Is(err, model.ErrConflict) {
		t.Errorf("another namespace claims the tree: %v", err)
	}
}

func TestCutUploadGoesOnWhereItWas(t *testing.T) {
	s := newServer(t, t.TempDir())
	tr := tree{"a": strings.Repeat("a", 9<<20), "b": strings.Repeat("b", 9<<20)}
	digest, missing := s.putTree(tr)
	if s.PutContents(context.Background(), s.namespace, digest, missing, strings.NewReader(tr["a"]+"bb")) == nil {
		t.Fatal("half an upload was taken for the whole")
	}
	s.restart()
	if _, sent := s.upload(tr); sent != tr["b"] {
		t.Errorf("%d bytes were sent again, want only the second file", len(sent))
	}
}

func TestRemovedJobFreesWhatNoOtherNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, t.TempDir())
		s.submit("large", tree{"small": "shared", "large": strings.Repeat("x", 1<<20)})
		digest := s.submit("small", tree{"small": "shared"})
		go func() { _ = s.Run(t.Context(), s.find, slog.Default()) }()
		synctest.Wait()
		s.drop("large")
		synctest.Wait()
		if _, total := s.stored(); total > 1<<10 {
			t.Errorf("%d bytes are kept for one small file", total)
		}
		s.wantTree("small", digest, tree{"small": "shared"})
		s.drop("small")
		synctest.Wait()
		s.wantNothingStored()
	})
}

func TestUploadWaitsADayForItsJob(t *testing.T) {
	s := newServer(t, t.TempDir())
	s.submit("first", tree{"a": "one"})
	digest, _ := s.upload(tree{"a": "one"})
	s.drop("first")
	s.collect(23 * time.Hour)
	s.must(s.claim("refused", digest), s.Unclaim(t.Context(), s.job("refused")))
	s.collect(23 * time.Hour)
	s.must(s.claim("lost in a crash", digest))
	clear(s.jobs)
	s.collect(25 * time.Hour)
	s.wantNothingStored()
}

func TestDamagedContentFailsOneJobAndIsSentAnew(t *testing.T) {
	for name, damage := range map[string]func(pack string) error{
		"removed":   os.Remove,
		"truncated": func(pack string) error { return os.Truncate(pack, 2) },
		"changed":   func(pack string) error { return os.WriteFile(pack, []byte("CONTENT"), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			s, tr := newServer(t, t.TempDir()), tree{"a": "content"}
			digest := s.submit("first", tr)
			packs, err := filepath.Glob(s.dir + "/uploads/default/packs/*")
			s.must(err, damage(packs[0]))
			if _, err := s.read("first", digest); err == nil || !strings.Contains(err.Error(), "run the job again") {
				t.Errorf("reading it: %v", err)
			}
			s.wantTree("second", s.submit("second", tr), tr)
		})
	}
}

func TestClaimedTreesStayWholeAndAllElseGoes(t *testing.T) {
	content := rapid.SampledFrom([]string{"", "one", "two", strings.Repeat("three", 100), strings.Repeat("four", 1000)})
	trees := rapid.MapOfN(rapid.SampledFrom([]string{"a", "b", "\xff"}), content, 0, 3)
	rapid.Check(t, func(rt *rapid.T) {
		s := newServer(rt, t.TempDir())
		digests, wanted := map[string]string{}, map[string]tree{}
		for i := range 8 {
			switch job := fmt.Sprint(i); rapid.IntRange(0, 5).Draw(rt, "step") {
			case 0, 1:
				wanted[job] = trees.Draw(rt, "tree")
				digests[job] = s.submit(job, wanted[job])
			case 2:
				s.upload(trees.Draw(rt, "abandoned"))
			case 3:
				s.restart()
			default:
				s.drop(fmt.Sprint(rapid.IntRange(0, i).Draw(rt, "dropped")))
				s.collect(rapid.SampledFrom([]time.Duration{0, twoDays}).Draw(rt, "later"))
			}
			for job := range s.jobs {
				s.wantTree(job, digests[job], wanted[job])
			}
		}
		for job := range s.jobs {
			s.drop(job)
		}
		s.collect(twoDays)
		s.wantNothingStored()
	})
}

func TestJobsComeAndGoWhileTheCollectorRuns(t *testing.T) {
	s := newServer(t, t.TempDir())
	exists := func(context.Context, string) (model.Job, error) { return model.Job{}, nil }
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- s.Run(ctx, exists, slog.Default()) }()
	t.Run("users", func(t *testing.T) {
		for user := range 4 {
			t.Run(fmt.Sprint(user), func(t *testing.T) {
				t.Parallel()
				s := &server{Service: s.Service, t: t, namespace: s.namespace, jobs: map[string]bool{}}
				for i := range 20 {
					job, tr := fmt.Sprint(user, "-", i), tree{"same": "for all", "own": strings.Repeat(fmt.Sprint(i%3), 1000)}
					s.wantTree(job, s.submit(job, tr), tr)
					s.drop(job)
				}
			})
		}
	})
	stop()
	s.must(<-stopped)
	s.collect(0)
	s.wantNothingStored()
}

func TestArtifactIsWholeCanBeResumedAndGoesWithItsJob(t *testing.T) {
	s := newServer(t, t.TempDir())
	put := func(text string, failure error) error {
		return s.session().PutArtifact(t.Context(), "j.1", 1, func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return errors.Join(err, failure)
		})
	}
	outputs := []files.Output{{Task: 0, Op: "running"}, {Task: 1, Op: "ended", Kept: true}}
	read := func(r files.ArtifactRequest) (text, version string, err error) {
		a, err := s.OpenArtifact(t.Context(), "j.1", outputs, r)
		if err != nil {
			return "", "", err
		}
		defer a.Close()
		data, err := io.ReadAll(a)
		return string(data), a.Version, err
	}
	if s.must(put("whole", nil)); put("half", io.ErrUnexpectedEOF) == nil {
		t.Error("a failed archive was taken")
	}
	text, version, err := read(files.ArtifactRequest{Op: "ended"})
	rest, _, restErr := read(files.ArtifactRequest{Op: "ended", Version: version, Offset: 2})
	if s.must(err, restErr); text != "whole" || rest != "ole" {
		t.Errorf("read %q, and from the third byte %q", text, rest)
	}
	for r, want := range map[files.ArtifactRequest]error{
		{Op: "running"}: model.ErrNotFound, {Op: "ended", Version: "earlier"}: model.ErrConflict, {Op: "ended", Offset: 6}: model.ErrInvalid,
	} {
		if _, _, err := read(r); !errors.Is(err, want) {
			t.Errorf("%+v: %v, want %v", r, err, want)
		}
	}
	s.drop("j")
	s.wantNothingStored()
}
