package retention_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/control/files"
	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/control/retention"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

const day = 24 * time.Hour

// A mortal store deletes only so often.
type mortal struct {
	blob.Store
	left atomic.Int64
}

func (m *mortal) DeleteAll(ctx context.Context, dir string) error {
	if m.left.Add(-1) < 0 {
		return io.ErrClosedPipe
	}
	return m.Store.DeleteAll(ctx, dir)
}

func TestOnlyOldEndedWorkGoesHoweverOftenThatIsCut(t *testing.T) {
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	ctx, dir, now := t.Context(), t.TempDir(), time.Now()
	db, err := store.Open(ctx, filepath.Join(dir, "db"), filepath.Join(dir, "key"))
	must(err)
	defer db.Close()
	blobs := &mortal{Store: blob.Dir(filepath.Join(dir, "blobs"))}
	changes := model.Changes{Nodes: []model.Node{{ID: "n"}}, Namespaces: []model.Namespace{{Name: "brief"}, {Name: "archive"}}}
	add := func(id, namespace string, phase model.JobPhase, age time.Duration, allocation model.AllocationPhase, kinds ...string) {
		changes.Jobs = append(changes.Jobs, model.Job{
			ID: id, Namespace: namespace, Phase: phase, CreatedAt: now.Add(-100 * day), Since: now.Add(-age), Allocations: []string{id + ".1"},
		})
		changes.Allocations = append(changes.Allocations, model.Allocation{ID: id + ".1", Owner: id, Node: "n", Status: model.Status{Phase: allocation}})
		for _, kind := range kinds {
			must(blob.PutBytes(ctx, blobs, kind+"/"+id+".1/0", nil))
		}
	}
	add("old", "default", model.JobFailed, 31*day, model.AllocationReleased, "logs", "artifacts")
	add("old-there", "brief", model.JobSucceeded, 2*day, model.AllocationReleased, "logs")
	for i := range 250 {
		add(fmt.Sprint("many-", i), "default", model.JobStopped, 40*day, model.AllocationReleased)
	}
	add("stays-archived", "archive", model.JobSucceeded, 99*day, model.AllocationReleased, "logs")
	add("stays-recent", "default", model.JobSucceeded, 29*day, model.AllocationReleased, "logs")
	add("stays-running", "default", model.JobRunning, 99*day, model.AllocationRunning, "logs")
	add("stays-uncleaned", "default", model.JobFailed, 99*day, model.AllocationFinished, "logs")
	for _, row := range []struct {
		id, sweep string
		age       time.Duration
	}{{"swept-1", "old", 40 * day}, {"swept-2", "old", 31 * day}, {"stays-with-its-sweep", "recent", 40 * day}, {"stays-young", "recent", day}} {
		add(row.id, "default", model.JobSucceeded, row.age, model.AllocationReleased, "logs")
		changes.Jobs[len(changes.Jobs)-1].Sweep.Sweep = row.sweep
	}
	changes.QuotaRefusals = []model.QuotaRefusal{{Namespace: "brief", At: now.Add(-2 * day)}, {Namespace: "default", At: now.Add(-2 * day)}}
	must(db.Commit(ctx, changes), blob.PutBytes(ctx, blobs, "logs/orphan.1/0", nil), blob.PutBytes(ctx, blobs, "artifacts/stays-recent.2/0", nil))

	books, stopped := ledger.New(db, time.Now), make(chan error)
	running, stop := context.WithCancel(ctx)
	go func() { stopped <- books.Run(running) }()
	defer func() {
		stop()
		must(<-stopped)
	}()
	k := retention.Keeper{
		Policy: retention.Policy{"": 30 * day, "brief": day, "archive": 0}, Ledger: books, Store: db, Blobs: blobs, Now: time.Now, Log: slog.New(slog.DiscardHandler),
		Jobs: &jobs.Service{Ledger: books, Store: db, Files: files.New(blobs), Nodes: nodes.NewRegistry(nodes.Config{Blobs: blobs})},
	}
	for _, deletions := range []int64{0, 1, 250} {
		if blobs.left.Store(deletions); !errors.Is(k.Expire(ctx), io.ErrClosedPipe) {
			t.Fatalf("Expire did not fail after %d deletions", deletions)
		}
	}
	blobs.left.Store(1000)
	must(k.Expire(ctx))
	blobs.left.Store(2) // no more than the two orphans may be left for this
	must(k.DeleteOrphans(ctx))

	var kept, stored []string
	for _, job := range changes.Jobs {
		if _, err := db.Job(ctx, job.ID); !errors.Is(err, model.ErrNotFound) {
			kept = append(kept, job.ID)
		}
	}
	for info, err := range blobs.List(ctx, "") {
		must(err)
		stored = append(stored, strings.TrimSuffix(strings.TrimPrefix(info.Key, "logs/"), ".1/0"))
	}
	want := []string{"stays-archived", "stays-recent", "stays-running", "stays-uncleaned", "stays-with-its-sweep", "stays-young"}
	if slices.Sort(stored); !slices.Equal(kept, want) || !slices.Equal(stored, want) {
		t.Errorf("jobs (-want +got):\n%s\nblobs:\n%s", cmp.Diff(want, kept), cmp.Diff(want, stored))
	}
	for namespace, want := range map[string]bool{"brief": false, "default": true} {
		if _, found, err := db.OldRefusals(ctx, namespace, now, 1); err != nil || found != want {
			t.Errorf("namespace %s has refusals: %v, %v", namespace, found, err)
		}
	}
	before, err := db.Revision(ctx)
	must(err, k.Expire(ctx))
	if after, _ := db.Revision(ctx); after != before {
		t.Error("a round with nothing to do made a commit")
	}
}
