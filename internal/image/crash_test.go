package image

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
)

// snapshot copies a store as kill -9 would leave it.
func snapshot(t *testing.T, s *Store) string {
	t.Helper()
	dir := t.TempDir()
	if out, err := exec.Command("cp", "-a", s.dir+"/.", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

// wantWholeOrAbsent checks a store that was to get the image saying "one".
func wantWholeOrAbsent(t *testing.T, s *Store) {
	t.Helper()
	for name, r := range s.records {
		if !s.intact(r.Layers...) || slices.ContainsFunc(r.paths(), func(p string) bool { return !exists(s.path(p)) }) {
			t.Errorf("%s is on record but not whole", name)
		}
		mustRemove(t, s, name)
	}
	wantEmpty(t, s)
}

func TestDataIsFlushedBeforeItIsRecorded(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	ref := reg.Host + "/app:1"
	saying("one").Push(t, ref, "", "")
	const want = "syncfs, sync tmp, rename records, sync records"
	imported := offer(t, saying("one"), local)
	for _, add := range []func(*Store) error{
		func(s *Store) error {
			_, err := s.Acquire(t.Context(), Request{Reference: ref})
			return err
		},
		func(s *Store) error {
			_, err := s.AcquireImport(t.Context(), imported)
			return err
		},
	} {
		s := open(t, t.TempDir())
		var steps []string
		s.disk = testDisk{func(step, path string) error {
			dir, _, _ := strings.Cut(strings.TrimPrefix(path[len(s.dir):], "/"), "/")
			steps = append(steps, strings.TrimSpace(step+" "+dir))
			if files, _ := filepath.Glob(s.path(layersDir, "*", "say")); len(files) != 2 {
				t.Errorf("at %s the layers hold only %v", step, files)
			}
			wantWholeOrAbsent(t, open(t, snapshot(t, s)))
			return nil
		}}
		must(t, add(s))
		if got := strings.Join(steps, ", "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}

		for failing := range steps {
			s, n := open(t, t.TempDir()), 0
			s.disk = testDisk{func(string, string) error {
				if n++; n == failing+1 {
					return syscall.EIO
				}
				return nil
			}}
			if err := add(s); !errors.Is(err, syscall.EIO) || errors.Is(err, ErrInvalid) || n != failing+1 {
				t.Errorf("failing %q: %v, after %d steps", steps[failing], err, n)
			}
			must(t, add(s))
			wantWholeOrAbsent(t, reopen(t, s))
		}
	}
}

func TestCrashDuringUnpackLeavesNothing(t *testing.T) {
	s := open(t, t.TempDir())
	for _, dir := range []string{tmpDir, layersDir, recordsDir} {
		must(t, os.MkdirAll(s.path(dir, "half", "done"), 0o700))
	}
	wantEmpty(t, reopen(t, s))
}

func TestDamagedLayerIsFetchedAgainOnce(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	img := it.New(it.Layer{it.File("say", "one"), it.File("large", "the largest file")})
	ref, blob := reg.Host+"/app:1", img.Parts(t).Layers[0].Digest.Hex
	img.Push(t, ref, "", "")
	for name, c := range map[string]struct {
		damage  func(dir string) error
		restart bool
	}{
		"layer removed":          {os.RemoveAll, false},
		"largest file truncated": {func(dir string) error { return os.Truncate(dir+"/large", 1) }, false},
		"file truncated":         {func(dir string) error { return os.Truncate(dir+"/say", 1) }, true},
		"file removed":           {func(dir string) error { return os.Remove(dir + "/say") }, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, t.TempDir())
			old := acquire(t, s, Request{Reference: ref})
			must(t, c.damage(old.LayerRoot+"/"+old.Layers[0]))
			if c.restart {
				s = reopen(t, s)
			}
			before := reg.Count("GET", blob)
			var jobs sync.WaitGroup
			for range 10 {
				jobs.Go(func() {
					got, err := s.Acquire(t.Context(), Request{Reference: ref})
					if err != nil || got.Layers[0] == old.Layers[0] {
						t.Errorf("got %+v, %v", got, err)
					}
				})
			}
			jobs.Wait()
			if says(t, acquire(t, s, Request{Reference: ref})) != "one" || reg.Count("GET", blob) != before+1 {
				t.Errorf("%d downloads", reg.Count("GET", blob)-before)
			}
			wantWholeOrAbsent(t, s)
		})
	}
}

func TestDamagedImportIsUnpackedAgain(t *testing.T) {
	s, r := open(t, t.TempDir()), offer(t, saying("one"), local)
	for range 3 {
		img := use(t, s, r, "")
		if says(t, img) != "one" {
			t.Error("the image was not repaired")
		}
		must(t, os.Truncate(img.LayerRoot+"/"+img.Layers[0]+"/say", 0))
	}
	use(t, s, r, "")
	wantWholeOrAbsent(t, s)
}
