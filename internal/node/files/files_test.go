package files_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/files"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *files.Store {
	s, err := files.Open(dir)
	must(t, err)
	return s
}

// A fakeSession has one tree, whose files all hold "data".
type fakeSession struct {
	link.FileSession
	entries []model.TreeEntry
	cut     error
	reads   atomic.Int32
}

func (s *fakeSession) ReadTree(_ context.Context, _, _ string, each func(model.TreeEntry, io.Reader) error) error {
	s.reads.Add(1)
	for _, e := range append([]model.TreeEntry{{Name: ".", Mode: fs.ModeDir | 0o755}}, s.entries...) {
		if err := each(e, strings.NewReader("data")); err != nil {
			return err
		}
	}
	return s.cut
}

func prepareCopy(t *testing.T, s *files.Store, session *fakeSession, scratch string) (string, error) {
	v, err := s.Prepare(t.Context(), session, model.Allocation{ID: "j.1"}, scratch, model.Mount{Kind: model.MountCopy, Path: "/src"})
	return v.Source, err
}

func TestCopyIsFetchedWholeAndOnce(t *testing.T) {
	dir, scratch, then := t.TempDir(), t.TempDir(), time.Unix(1e9, 5)
	session := &fakeSession{entries: []model.TreeEntry{{Name: "a", Mode: 0o751, Size: 4, ModTime: then}}, cut: io.ErrUnexpectedEOF}
	if _, err := prepareCopy(t, open(t, dir), session, scratch); !errors.Is(err, session.cut) {
		t.Fatalf("a copy that was cut: %v", err)
	}
	session.cut = nil
	s := open(t, dir)
	var containers sync.WaitGroup
	for range 8 {
		containers.Go(func() {
			source, err := prepareCopy(t, s, session, scratch)
			if info, statErr := os.Stat(source + "/a"); err != nil || statErr != nil || info.Mode() != 0o751 || !info.ModTime().Equal(then) {
				t.Errorf("the file is %v: %v, %v", info, err, statErr)
			}
		})
	}
	containers.Wait()
	if _, err := prepareCopy(t, open(t, dir), session, scratch); err != nil || session.reads.Load() != 2 {
		t.Errorf("after a restart the tree has been read %d times, want 2: %v", session.reads.Load(), err)
	}
}

func TestNodeChecksATreeForItself(t *testing.T) {
	outside := t.TempDir()
	for name, entries := range map[string][]model.TreeEntry{
		"parent":       {{Name: "../x"}},
		"absolute":     {{Name: outside + "/x"}},
		"through link": {{Name: "l", Mode: fs.ModeSymlink, Target: outside}, {Name: "l/x"}},
		"over link":    {{Name: "l", Mode: fs.ModeSymlink, Target: outside + "/x"}, {Name: "l"}},
		"short":        {{Name: "x", Size: 5}},
	} {
		if _, err := prepareCopy(t, open(t, t.TempDir()), &fakeSession{entries: entries}, t.TempDir()); err == nil {
			t.Errorf("%s: the tree was taken", name)
		}
	}
	if written, _ := os.ReadDir(outside); len(written) > 0 {
		t.Errorf("written outside: %v", written)
	}
}

func TestVolumeCannotBeRemovedWhileHeldEvenAfterARestart(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	v, err := open(t, dir).Prepare(ctx, nil, model.Allocation{ID: "j.1", Namespace: "n"}, "", model.Mount{Kind: model.MountVolume, Source: "v"})
	must(t, err, os.WriteFile(v.Source+"/f", []byte("data"), 0o600))
	s := open(t, dir)
	if err := s.RemoveVolume(ctx, "n", "v"); !errors.Is(err, model.ErrConflict) || !cmp.Equal(s.Holders(), []string{"j.1"}) {
		t.Fatalf("removing a volume that %v hold: %v", s.Holders(), err)
	}
	must(t, s.Release("j.1"), s.Release("j.1"), s.CreateVolume(ctx, "n", "v"))
	if got, err := s.GetVolume(ctx, "n", "v"); err != nil || got.InUse || got.Size == 0 {
		t.Errorf("released and made again, it is %+v: %v", got, err)
	}
	must(t, s.RemoveVolume(ctx, "n", "v"))
	if left, _ := filepath.Glob(dir + "/*/*/*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
	for name, want := range map[string]error{"v": model.ErrNotFound, "..": model.ErrInvalid, "a/b": model.ErrInvalid, "": model.ErrInvalid} {
		if err := s.RemoveVolume(ctx, "n", name); !errors.Is(err, want) {
			t.Errorf("removing %q: %v, want %v", name, err, want)
		}
	}
}

func TestEachNamespaceAndPathHasACacheOfItsOwn(t *testing.T) {
	s, seen := open(t, t.TempDir()), map[string]bool{}
	for _, namespace := range []string{"one", "two"} {
		for _, path := range []string{"/a/b", "/a-b", "/模型", "/" + strings.Repeat("long/", 100) + "x"} {
			a, m := model.Allocation{ID: "j.1", Namespace: namespace}, model.Mount{Kind: model.MountCache, Path: path}
			first, err := s.Prepare(t.Context(), nil, a, "", m)
			a.ID = "k.1"
			second, secondErr := s.Prepare(t.Context(), nil, a, "", m)
			if must(t, err, secondErr); first != second || seen[first.Source] {
				t.Errorf("%s of %s is at %s and then at %s", path, namespace, first.Source, second.Source)
			}
			seen[first.Source] = true
		}
	}
}

// archive gives the type and the content or target of each entry.
func archive(dir, relative string) (map[string]string, error) {
	var packed bytes.Buffer
	if err := files.Archive(&packed, dir, relative); err != nil {
		return nil, err
	}
	found := map[string]string{}
	for r := tar.NewReader(&packed); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		data, _ := io.ReadAll(r)
		found[h.Name] = h.FileInfo().Mode().String() + " " + string(data) + h.Linkname
	}
}

func TestArchiveHoldsLinksAsLinksAndNothingFromOutside(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(outside+"/secret", []byte("host"), 0o600), os.MkdirAll(dir+"/out/sub", 0o700),
		os.WriteFile(dir+"/out/sub/\xff\n", []byte("odd"), 0o600), os.Chmod(dir+"/out/sub/\xff\n", 0o755|fs.ModeSetuid),
		os.Symlink(outside, dir+"/out/away"), unix.Mkfifo(dir+"/out/fifo", 0o600),
		os.Symlink("out", dir+"/alias"), os.Symlink("../"+filepath.Base(outside), dir+"/up"))
	want := map[string]string{"sub/": "drwx------ ", "sub/\xff\n": "-rwxr-xr-x odd", "away": "Lrwxrwxrwx " + outside}
	for relative, want := range map[string]map[string]string{"out": want, "alias": want, "absent/too": {}} {
		got, err := archive(dir, relative)
		if must(t, err); !cmp.Equal(got, want) {
			t.Errorf("%s (-want +got):\n%s", relative, cmp.Diff(want, got))
		}
	}
	for _, relative := range []string{"out/away", "out/away/secret", "up", "..", "out/fifo"} {
		if got, err := archive(dir, relative); err == nil {
			t.Errorf("%s was archived as %v", relative, got)
		}
	}
}

func TestArchiveStaysInsideWhileATaskSwapsADirectoryForALink(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(outside+"/f", []byte("host"), 0o600), os.Mkdir(dir+"/d", 0o700),
		os.WriteFile(dir+"/d/f", []byte("task"), 0o600), os.Symlink(outside, dir+"/l"))
	ctx, stop := context.WithCancel(t.Context())
	var task sync.WaitGroup
	defer task.Wait()
	defer stop()
	task.Go(func() {
		for ctx.Err() == nil {
			_ = unix.Renameat2(unix.AT_FDCWD, dir+"/d", unix.AT_FDCWD, dir+"/l", unix.RENAME_EXCHANGE)
		}
	})
	for range 200 {
		whole, err := archive(dir, ".")
		part, _ := archive(dir, "d") // refused while it is the link
		if must(t, err); strings.HasSuffix(whole["d/f"], "host") || strings.HasSuffix(whole["l/f"], "host") || strings.HasSuffix(part["f"], "host") {
			t.Fatalf("a file of the host was read: %v, %v", whole, part)
		}
	}
}

func TestSmallOutputCannotMakeAHugeArchive(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/a", []byte("once"), 0o600), os.Link(dir+"/a", dir+"/b"))
	if got, err := archive(dir, "."); err != nil || strings.Count(got["a"]+got["b"], "once") != 1 {
		t.Errorf("a file with two names is stored as %v: %v", got, err)
	}
	must(t, os.Truncate(dir+"/a", 1<<40))
	if err := files.Archive(io.Discard, dir, "."); err == nil || !strings.Contains(err.Error(), "sparse") {
		t.Errorf("a terabyte of holes: %v", err)
	}
}
