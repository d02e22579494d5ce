package backup_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/control/backup"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

func must(t rapid.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func newTarget(t *testing.T) backup.Target {
	dir := t.TempDir()
	return backup.Target{Database: store.Database{Path: filepath.Join(dir, "db")}, KeyFile: filepath.Join(dir, "key"), Blobs: blob.Dir(filepath.Join(dir, "blobs"))}
}

// start does what a server does first.
func start(t *testing.T, at backup.Target) (*store.Store, error) {
	s, err := store.Open(t.Context(), at.Database.Path, at.KeyFile)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s, s.ClaimBlobs(t.Context(), at.Blobs, blob.Dir(at.Blobs.String()))
}

var blobs = map[string]string{"logs/j.1/0": "a log", "images/large": strings.Repeat("layer", 300_000), "uploads/n/claims/" + strings.Repeat("long", 30): ""}

func newSource(t *testing.T) (*backup.Source, backup.Target) {
	at := newTarget(t)
	s, err := start(t, at)
	must(t, err, s.Commit(t.Context(), model.Changes{
		Jobs:  []model.Job{{ID: "j", Phase: model.JobQueued}},
		Plans: []model.OwnedPlan{{Owner: "j", Plan: &model.Plan{Credentials: []model.Credential{{Password: "correct horse"}}}}},
	}))
	for key, text := range blobs {
		must(t, blob.PutBytes(t.Context(), at.Blobs, key, []byte(text)))
	}
	return &backup.Source{Database: at.Database, Blobs: &blob.Holdable{Store: at.Blobs}, KeyFile: at.KeyFile, Now: time.Now}, at
}

func take(t *testing.T, s *backup.Source, o backup.Options) []byte {
	var file bytes.Buffer
	_, err := s.Write(t.Context(), &file, o)
	must(t, err)
	return file.Bytes()
}

func restore(t *testing.T, file []byte, to backup.Target) error {
	_, err := backup.Restore(t.Context(), bytes.NewReader(file), to)
	return err
}

func contents(t *testing.T, s blob.Store) map[string]string {
	all := map[string]string{}
	for info, err := range s.List(t.Context(), "") {
		text, readErr := blob.ReadAll(t.Context(), s, info.Key)
		must(t, err, readErr)
		all[info.Key] = string(text)
	}
	return all
}

func wantCluster(t *testing.T, at backup.Target) {
	t.Helper()
	s, err := start(t, at)
	must(t, err)
	plan, err := s.Plan(t.Context(), "j")
	must(t, err)
	got := contents(t, at.Blobs)
	if delete(got, blob.OwnerKey); !maps.Equal(got, blobs) || plan.Credentials[0].Password != "correct horse" {
		t.Errorf("the cluster has %d blobs and the plan %+v", len(got), plan)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func unpack(t *testing.T, file []byte) []byte {
	plain, err := zstd.DecodeTo(nil, file)
	must(t, err)
	return plain
}

func TestBackupOpensNoSecretUnlessAsked(t *testing.T) {
	source, _ := newSource(t)
	file, to := take(t, source, backup.Options{}), newTarget(t)
	key, err := os.ReadFile(source.KeyFile)
	must(t, err)
	for _, secret := range []string{"correct horse", string(key), base64.StdEncoding.EncodeToString(key)} {
		if bytes.Contains(unpack(t, file), []byte(secret)) {
			t.Errorf("the backup holds %q", secret)
		}
	}
	wantError(t, restore(t, file, to), "--key-file")
	_, other := newSource(t)
	to.KeyFrom = other.KeyFile
	wantError(t, restore(t, file, to), "not the key file")
	to.KeyFrom = source.KeyFile
	must(t, restore(t, file, to))
	wantCluster(t, to)
	wantError(t, restore(t, file, to), "never overwrites")
}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	source, _ := newSource(t)
	file := take(t, source, backup.Options{WithKey: true})
	plain := unpack(t, file)
	rapid.Check(t, func(rt *rapid.T) {
		at := rapid.IntRange(0, len(file)-1).Draw(rt, "at")
		spoilt := bytes.Clone(file)
		if rapid.Bool().Draw(rt, "cut") {
			spoilt = spoilt[:at]
		} else {
			spoilt[at] ^= 1 << rapid.IntRange(0, 7).Draw(rt, "bit")
		}
		// Some bits of a frame's header mean nothing.
		if _, err := backup.Check(t.Context(), bytes.NewReader(spoilt)); err == nil && !bytes.Equal(unpack(t, spoilt), plain) {
			rt.Fatal("it passes for whole")
		}
	})
	to := newTarget(t)
	wantError(t, restore(t, zstd.EncodeTo(nil, bytes.Replace(plain, []byte("a log"), []byte("a lie"), 1)), to), "do not match its digest")
	if made, _ := os.ReadDir(filepath.Dir(to.KeyFile)); len(made) > 0 {
		t.Errorf("a damaged backup made %v", made)
	}
}

// A failing store refuses one blob. One that is dead refuses to delete, too, as if the process had been killed.
type failing struct {
	blob.Store
	dead bool
}

func (f failing) Put(ctx context.Context, key string, content func(io.Writer) error) error {
	if key == "logs/j.1/0" {
		return io.ErrClosedPipe
	}
	return f.Store.Put(ctx, key, content)
}

func (f failing) Delete(ctx context.Context, key string) error {
	if f.dead {
		return io.ErrClosedPipe
	}
	return f.Store.Delete(ctx, key)
}

func TestRestoreThatFailsLeavesNoClusterAndCanBeRepeated(t *testing.T) {
	source, _ := newSource(t)
	file := take(t, source, backup.Options{WithKey: true})
	for _, dead := range []bool{false, true} {
		to := newTarget(t)
		faulty := to
		faulty.Blobs = failing{to.Blobs, dead}
		if err := restore(t, file, faulty); !errors.Is(err, io.ErrClosedPipe) {
			t.Fatalf("Restore = %v", err)
		}
		if dead {
			_, err := start(t, to)
			wantError(t, err, "did not finish")
			wantError(t, restore(t, file, to), "move it away") // that server has made a key
			must(t, os.Remove(to.KeyFile))
		} else if left := contents(t, to.Blobs); len(left) > 0 {
			t.Errorf("%d blobs are left", len(left))
		}
		must(t, restore(t, file, to))
		wantCluster(t, to)
	}
}

func TestBlobStoreIsTakenOverOnlyWhenAsked(t *testing.T) {
	source, original := newSource(t)
	file, to := take(t, source, backup.Options{WithKey: true, NoBlobs: true}), newTarget(t)
	_, other := newSource(t)
	to.Blobs, to.ReuseBlobs = other.Blobs, true
	wantError(t, restore(t, file, to), "another cluster")
	to.Blobs, to.ReuseBlobs = original.Blobs, false
	wantError(t, restore(t, file, to), "--reuse-blob-store")
	to.ReuseBlobs = true
	must(t, restore(t, file, to))
	wantCluster(t, to)
	_, err := start(t, original)
	wantError(t, err, "another copy")
}

// A meddler acts when the backup is about to list the blobs.
type meddler struct {
	blob.Store
	act func()
}

func (m meddler) List(ctx context.Context, dir string) iter.Seq2[blob.Info, error] {
	m.act()
	return m.Store.List(ctx, dir)
}

func TestWhatIsDeletedDuringABackupIsInIt(t *testing.T) {
	source, at := newSource(t)
	source.Blobs.Store = meddler{at.Blobs, sync.OnceFunc(func() {
		_, second := source.Write(t.Context(), io.Discard, backup.Options{})
		if err := source.Blobs.DeleteAll(t.Context(), "logs/j.1"); err != nil || !errors.Is(second, model.ErrConflict) {
			t.Errorf("deleting gives %v, and a second backup %v", err, second)
		}
	})}
	to := newTarget(t)
	must(t, restore(t, take(t, source, backup.Options{WithKey: true}), to))
	wantCluster(t, to)
	if _, kept := contents(t, at.Blobs)["logs/j.1/0"]; kept {
		t.Error("the deletion was forgotten")
	}
}
