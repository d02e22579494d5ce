package ledger_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
)

// A gate is storage whose commits each wait for the test's verdict.
type gate struct {
	verdicts chan error
	durable  model.Changes
	sizes    []int // jobs in each commit
}

func (g *gate) Live(context.Context) (model.Changes, error) { return g.durable, nil }

func (g *gate) Commit(_ context.Context, c model.Changes) error {
	err := <-g.verdicts
	if err == nil {
		g.durable.Append(c)
		g.sizes = append(g.sizes, len(c.Jobs))
	}
	return err
}

func start(t *testing.T) (*ledger.Ledger, *gate) {
	g := &gate{verdicts: make(chan error)}
	l := ledger.New(g, time.Now)
	go func() { _ = l.Run(t.Context()) }()
	return l, g
}

// add submits a job, and returns once the ledger can do no more about it.
func add(t *testing.T, l *ledger.Ledger, id string, refusal error) <-chan error {
	done := make(chan error, 1)
	go func() {
		done <- l.Commit(t.Context(), func(*ledger.State, time.Time) (model.Changes, error) {
			return model.Changes{Jobs: []model.Job{{ID: id, Phase: model.JobQueued}}}, refusal
		})
	}()
	synctest.Wait()
	return done
}

func wantJobs(t *testing.T, l *ledger.Ledger, want ...string) {
	t.Helper()
	var live, queued []string
	err := l.View(t.Context(), func(s *ledger.State) {
		live = slices.Sorted(maps.Keys(s.Jobs))
		for job := range s.Queue() {
			queued = append(queued, job.ID)
		}
	})
	if err != nil || !slices.Equal(live, want) || !slices.Equal(queued, want) {
		t.Errorf("the state has the jobs %v and the queue %v (%v), want %v", live, queued, err, want)
	}
}

func TestWaitingDecisionsShareACommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, g := start(t)
		a, b, refused, c := add(t, l, "a", nil), add(t, l, "b", nil), add(t, l, "x", io.EOF), add(t, l, "c", nil)
		close(g.verdicts)
		if err := errors.Join(<-a, <-b, <-c); err != nil {
			t.Fatal(err)
		}
		if err := <-refused; !errors.Is(err, io.EOF) {
			t.Errorf("the refused decision gave %v", err)
		}
		if diff := cmp.Diff([]int{1, 2}, g.sizes); diff != "" {
			t.Errorf("jobs in each commit (-want +got):\n%s", diff)
		}
		wantJobs(t, l, "a", "b", "c")
	})
}

func TestNobodyIsToldBeforeTheCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, g := start(t)
		changed, cancel := l.WatchJob("a")
		defer cancel()
		cancelled, cancel := l.WatchJob("a")
		cancel()
		done := add(t, l, "a", nil)
		if len(done)+len(changed) != 0 {
			t.Errorf("before the commit: %d answers and %d signals", len(done), len(changed))
		}
		g.verdicts <- nil
		if err := <-done; err != nil || len(changed) != 1 || len(cancelled) != 0 {
			t.Errorf("after the commit: %v, %d signals, and %d for a cancelled watch", err, len(changed), len(cancelled))
		}
	})
}

func TestFailedCommitLeavesNoTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, g := start(t)
		changed, cancel := l.WatchJob("lost")
		defer cancel()
		kept, lost, viewed := add(t, l, "kept", nil), add(t, l, "lost", nil), make(chan error)
		go func() { viewed <- l.View(t.Context(), func(*ledger.State) {}) }()
		synctest.Wait()
		g.verdicts <- nil
		g.verdicts <- io.ErrShortWrite
		if kept, lost, viewed := <-kept, <-lost, <-viewed; kept != nil || !errors.Is(lost, io.ErrShortWrite) || viewed == nil {
			t.Errorf("kept: %v; lost: %v; a view that saw the lost job: %v", kept, lost, viewed)
		}
		if len(changed) != 0 {
			t.Error("a watcher heard of the failed commit")
		}
		wantJobs(t, l, "kept")
	})
}

func TestStoppedLedgerIsUnavailable(t *testing.T) {
	l := ledger.New(&gate{}, time.Now)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := l.Run(ctx); err != nil {
		t.Fatal(err)
	}
	if err := l.View(t.Context(), func(*ledger.State) {}); !errors.Is(err, model.ErrUnavailable) {
		t.Errorf("View = %v, want ErrUnavailable", err)
	}
}
