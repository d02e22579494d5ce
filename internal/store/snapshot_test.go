package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

// databaseOf returns the one that open uses for dir.
func databaseOf(t *testing.T, dir string) Database {
	if postgresRound != nil {
		return Database{Postgres: Postgres{URL: model.Secret(postgresRound.url(t, dir))}}
	}
	return Database{Path: filepath.Join(dir, "db")}
}

func openCluster(t *testing.T, dir string) *Store {
	s, blobs := open(t, dir), blob.Dir(filepath.Join(dir, "blobs"))
	must(t, s.ClaimBlobs(t.Context(), blobs, blobs))
	return s
}

func snapshot(t *testing.T, d Database) *Snapshot {
	t.Helper()
	s, err := d.Snapshot(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// dump returns each row in JSON, in order.
func dump(t *testing.T, s *Snapshot) (all []string) {
	for rows, err := range s.Rows(t.Context()) {
		must(t, err)
		for _, row := range rows.Values {
			text, err := json.Marshal(row)
			must(t, err)
			all = append(all, fmt.Sprint(rows.Table, rows.Columns, string(text)))
		}
	}
	slices.Sort(all)
	return all
}

func TestSnapshotIsOfOneMomentAndPassesThroughSQLiteUnchanged(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	s, changes := openCluster(t, dir), model.Changes{}
	for i := range 150 {
		job := wholeJob(int64(i), 1)
		job.Events[0].Message = strings.Repeat("é'\"\\\n", 2000) // more than a batch in all
		changes.Append(job)
	}
	must(t, s.Commit(ctx, changes))
	want, original := dump(t, snapshot(t, databaseOf(t, dir))), snapshot(t, databaseOf(t, dir))
	must(t, s.Commit(ctx, wholeJob(999, 1)))
	equal(t, "unfinished jobs", 150, original.UnfinishedJobs)
	equal(t, "whether a server holds the lease", postgresRound != nil, original.Leased)

	between, last := Database{Path: filepath.Join(t.TempDir(), "db")}, t.TempDir()
	must(t, between.Load(ctx, original.Format, original.Rows(ctx), original.Identity))
	must(t, databaseOf(t, last).Load(ctx, original.Format, snapshot(t, between).Rows(ctx), original.Identity))
	// A load changes only the revision, and the horizon that goes with it: see disownRevisions.
	loaded := snapshot(t, databaseOf(t, last))
	ofRevisions := func(row string) bool {
		return strings.HasPrefix(row, "cluster[") || strings.HasPrefix(row, "horizons[")
	}
	equal(t, "rows", slices.DeleteFunc(want, ofRevisions), slices.DeleteFunc(dump(t, loaded), ofRevisions))
	equal(t, "data key", original.DataKey, loaded.DataKey)

	key, err := os.ReadFile(filepath.Join(dir, "key"))
	must(t, errors.Join(err, os.WriteFile(filepath.Join(last, "key"), key, 0o600)))
	equal(t, "keys that open it", []bool{true, false, false}, []bool{CheckKey(key, original.DataKey), CheckKey(newKey(), original.DataKey), CheckKey(nil, original.DataKey)})
	plan, err := open(t, last).Plan(ctx, changes.Jobs[7].ID)
	must(t, err)
	equal(t, "a sealed password", "correct horse", string(plan.Credentials[0].Password))
}

func TestLoadIsAllOrNothingAndOverwritesNoCluster(t *testing.T) {
	dir, target, ctx := t.TempDir(), t.TempDir(), t.Context()
	must(t, openCluster(t, dir).Commit(ctx, wholeJob(1, 1)))
	from, to := snapshot(t, databaseOf(t, dir)), databaseOf(t, target)
	id := Identity{Owner: blob.Owner{Cluster: "c", Life: "l", Store: "s3://b"}, RestoredFrom: time.Unix(5, 0)}
	if _, newer := errors.AsType[FormatError](to.Load(ctx, from.Format+1, from.Rows(ctx), id)); !newer {
		t.Error("a later format was taken")
	}
	err := to.Load(ctx, from.Format, func(yield func(Rows, error) bool) {
		from.Rows(ctx)(yield)
		yield(Rows{}, io.ErrUnexpectedEOF)
	}, id)
	if _, absent := to.Snapshot(ctx); !errors.Is(err, io.ErrUnexpectedEOF) || !errors.Is(absent, ErrNoCluster) {
		t.Fatalf("a cut load gives %v, and leaves %v", err, absent)
	}
	must(t, to.Load(ctx, from.Format, from.Rows(ctx), id))
	if err := to.Load(ctx, from.Format, from.Rows(ctx), Identity{}); !errors.Is(err, ErrNotBlank) {
		t.Errorf("loading over a cluster: %v", err)
	}
	equal(t, "identity", id, snapshot(t, to).Identity)
	must(t, os.Rename(filepath.Join(dir, "key"), filepath.Join(target, "key")))
	must(t, open(t, target).SettleRestore(ctx))
	equal(t, "identity once it is settled", Identity{Owner: id.Owner}, snapshot(t, to).Identity)
}

func TestLoadFinishesTablesThatACrashLeftHalfMade(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	openCluster(t, dir)
	from, to := snapshot(t, databaseOf(t, dir)), databaseOf(t, t.TempDir())
	conn, err := to.connect()
	must(t, err)
	defer conn.db.Close()
	migrator, err := newMigrator(conn.db, conn.isPostgres)
	must(t, err)
	_, err = migrator.UpTo(ctx, 2)
	must(t, err)
	must(t, to.Load(ctx, from.Format, from.Rows(ctx), from.Identity))
}

// A bucket is a directory that passes for one.
type bucket struct{ blob.Dir }

func TestBlobStoreIsOneClustersAndMovesOnlyWithItsContents(t *testing.T) {
	ctx, s, other := t.Context(), open(t, t.TempDir()), open(t, t.TempDir())
	own, first, second := blob.Dir(t.TempDir()), bucket{blob.Dir(t.TempDir())}, bucket{blob.Dir(t.TempDir())}
	refused := func(s *Store, blobs blob.Store, want string) {
		t.Helper()
		if err := s.ClaimBlobs(ctx, blobs, own); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("claiming %s: %v, want %q", blobs, err, want)
		}
	}
	must(t, s.ClaimBlobs(ctx, own, own))
	must(t, blob.PutBytes(ctx, own, "logs/a/0", nil))
	refused(other, own, "another cluster")
	refused(s, first, "blobs are in "+own.String())

	must(t, os.CopyFS(first.String(), os.DirFS(own.String())))
	must(t, errors.Join(s.ClaimBlobs(ctx, first, own), s.ClaimBlobs(ctx, first, own)))
	for _, elsewhere := range []blob.Store{own, second, blob.Dir(t.TempDir())} {
		refused(s, elsewhere, "blobs are in "+first.String())
	}
	id, err := s.Identity(ctx)
	must(t, err)
	id.Owner.Life = "after a restore"
	must(t, blob.SetOwner(ctx, first, id.Owner))
	refused(s, first, "another copy of this cluster")
	must(t, blob.PutBytes(ctx, second, "photos/cat", nil))
	refused(other, second, "not empty")
}

func TestOldRefusalsGoInBatches(t *testing.T) {
	s, ctx, changes := open(t, t.TempDir()), t.Context(), model.Changes{}
	for i := range 7 {
		for _, namespace := range []string{"a", "b"} {
			changes.QuotaRefusals = append(changes.QuotaRefusals, model.QuotaRefusal{ID: fmt.Sprint(i), Namespace: namespace, At: time.Unix(int64(i+1), 0)})
		}
	}
	must(t, s.Commit(ctx, changes))
	var left []int64
	for range 4 {
		trim, found, err := s.OldRefusals(ctx, "a", time.Unix(6, 0), 3)
		if must(t, err); found {
			must(t, s.Commit(ctx, model.Changes{RefusalTrims: []model.RefusalTrim{trim}}))
			n, err := s.number(ctx, `SELECT count(*) FROM quota_refusals`)
			must(t, err)
			left = append(left, n)
		}
	}
	equal(t, "refusals left after each batch", []int64{11, 9}, left)
}
