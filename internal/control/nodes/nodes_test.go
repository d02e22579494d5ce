package nodes

import (
	"context"
	"errors"
	"io"
	"iter"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/control/files"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

// memory is storage that starts with its contents and forgets all else.
type memory model.Changes

func (m memory) Live(context.Context) (model.Changes, error) { return model.Changes(m), nil }
func (memory) Commit(context.Context, model.Changes) error   { return nil }

// A logNode serves some chunks of any log, and then fails.
type logNode struct {
	link.Node
	log iter.Seq2[model.LogChunk, error]
}

func (logNode) HoldLogs(string) func() { return func() {} }

func (n logNode) ReadLog(context.Context, model.LogRequest) iter.Seq2[model.LogChunk, error] {
	return n.log
}

func chunks(verdict error, texts ...string) iter.Seq2[model.LogChunk, error] {
	return func(yield func(model.LogChunk, error) bool) {
		var c model.LogChunk
		for _, text := range texts {
			if c = (model.LogChunk{Offset: c.End(), Data: []byte(text)}); !yield(c, nil) {
				return
			}
		}
		if verdict != nil {
			yield(model.LogChunk{}, verdict)
		}
	}
}

func mine() model.Allocation { return model.Allocation{ID: "mine", Node: "n", Generation: 1} }

func connect(t *testing.T, node link.Node) (*Registry, link.Session) {
	t.Helper()
	l := ledger.New(memory{Allocations: []model.Allocation{mine(), {ID: "theirs", Node: "other", Generation: 1}}}, time.Now)
	done := make(chan error)
	go func() { done <- l.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	uploads := files.New(blob.Dir(t.TempDir()))
	r := NewRegistry(Config{Ledger: l, Blobs: blob.Dir(t.TempDir()), Files: uploads, Grace: time.Hour, Log: slog.New(slog.DiscardHandler)})
	var watchdog sync.WaitGroup
	watchdog.Go(func() { _ = r.Run(t.Context()) })
	t.Cleanup(watchdog.Wait)
	session, err := r.Connect(t.Context(), model.Node{ID: "n"}, node)
	if err != nil {
		t.Fatal(err)
	}
	return r, session
}

func read(t *testing.T, r *Registry, a model.Allocation) (text string, err error) {
	for chunk, err := range r.ReadLog(t.Context(), a, model.LogRequest{}, false) {
		if err != nil {
			return text, err
		}
		text += string(chunk.Data)
	}
	return text, nil
}

func TestReadGoesOnFromTheServersCopy(t *testing.T) {
	for _, before := range [][]string{{}, {"one "}, {"one ", "tw"}, {"one two three"}} {
		r, session := connect(t, logNode{log: chunks(model.ErrLogGone, before...)})
		if err := session.PutLog(t.Context(), "mine", 0, chunks(nil, "one ", "two ", "three")); err != nil {
			t.Fatal(err)
		}
		if got, err := read(t, r, mine()); err != nil || got != "one two three" {
			t.Errorf("handed over after %q: read %q, %v", before, got, err)
		}
	}
}

func TestHalfALogIsNeverTakenForTheWhole(t *testing.T) {
	r, session := connect(t, logNode{log: chunks(io.ErrUnexpectedEOF, "half")})
	if _, err := read(t, r, mine()); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a read that the node broke off gave %v", err)
	}
	if err := session.PutLog(t.Context(), "mine", 0, chunks(io.ErrUnexpectedEOF, "half")); err == nil {
		t.Error("a broken hand-over was acknowledged")
	}
	session.Close()
	if _, err := read(t, r, mine()); !errors.Is(err, model.ErrConflict) {
		t.Errorf("a read without the node gave %v, want ErrConflict", err)
	}
	released := mine()
	released.Status.Phase = model.AllocationReleased
	if got, err := read(t, r, released); got != "" || err != nil {
		t.Errorf("the server's copy is %q, %v; want none", got, err)
	}
}

func TestNodeIsAssignedEachGenerationOnce(t *testing.T) {
	r, session := connect(t, nil)
	expect := func(want model.Allocation) {
		t.Helper()
		got, err := session.Assignments(t.Context())
		if diff := cmp.Diff([]model.Allocation{want}, got.Allocations); diff != "" || err != nil {
			t.Errorf("assignments: %v (-want +got):\n%s", err, diff)
		}
	}
	expect(mine())
	stopped := mine()
	stopped.Want, stopped.Generation = model.WantStop, 2
	err := errors.Join(
		session.Report(t.Context(), model.Report{Allocation: "mine", Status: model.Status{Sequence: 1}}),
		r.Ledger.Commit(t.Context(), func(*ledger.State, time.Time) (model.Changes, error) {
			return model.Changes{Allocations: []model.Allocation{stopped}}, nil
		}))
	if err != nil {
		t.Fatal(err)
	}
	expect(stopped)
}

func TestNodeCannotTouchAnothersAllocation(t *testing.T) {
	_, session := connect(t, nil)
	_, planErr := session.Plan(t.Context(), "theirs")
	for call, err := range map[string]error{
		"Plan":   planErr,
		"Report": session.Report(t.Context(), model.Report{Allocation: "theirs", Status: model.Status{Sequence: 1}}),
		"PutLog": session.PutLog(t.Context(), "theirs", 0, chunks(nil, "x")),
	} {
		if !errors.Is(err, model.ErrNotFound) {
			t.Errorf("%s = %v, want ErrNotFound", call, err)
		}
	}
}

func TestRecordedOutcomeIsFinal(t *testing.T) {
	a, state := mine(), ledger.NewState()
	a.Status = model.Status{Sequence: 5, Phase: model.AllocationFinished, Outcome: model.Outcome{ExitCode: 3}}
	state.Apply(model.Changes{Allocations: []model.Allocation{a}})
	record := func(sequence int64, phase model.AllocationPhase) model.Changes {
		report := model.Report{Allocation: a.ID, Status: model.Status{Sequence: sequence, Phase: phase}, Tasks: []model.TaskState{{}}}
		changes, err := Record("n", report)(state, time.Time{})
		if err != nil {
			t.Fatal(err)
		}
		return changes
	}
	if late := record(5, model.AllocationReleased); !late.Empty() {
		t.Errorf("a late report changed %+v", late)
	}
	backwards := model.Report{Allocation: a.ID, Status: model.Status{Sequence: 6, Phase: model.AllocationRunning}}
	if _, err := Record("n", backwards)(state, time.Time{}); !errors.Is(err, link.ErrStale) {
		t.Errorf("a report of an earlier phase gave %v, want ErrStale", err)
	}
	a.Status.Sequence, a.Status.Phase = 6, model.AllocationReleased
	if diff := cmp.Diff(model.Changes{Allocations: []model.Allocation{a}}, record(6, model.AllocationReleased)); diff != "" {
		t.Errorf("the release (-want +got):\n%s", diff)
	}
}

// A deadNode does not answer.
type deadNode struct{ link.Node }

func (deadNode) Ping(context.Context) error { return link.ErrBroken }

func TestReplacedSessionCanDoNothing(t *testing.T) {
	r, old := connect(t, deadNode{})
	if _, err := r.Connect(t.Context(), model.Node{ID: "n"}, deadNode{}); err != nil {
		t.Fatal(err)
	}
	_, assignmentsErr := old.Assignments(t.Context())
	_, renewErr := old.Renew(t.Context(), "mine")
	_, findErr := old.FindImport(t.Context(), link.ImportName{Name: "of-its-pool"})
	_, openErr := old.OpenImport(t.Context(), link.ImportBlob{})
	for call, err := range map[string]error{
		"FindImport":  findErr,
		"OpenImport":  openErr,
		"Assignments": assignmentsErr,
		"Renew":       renewErr,
		"Report":      old.Report(t.Context(), model.Report{Allocation: "mine", Status: model.Status{Sequence: 1}}),
		"PutLog":      old.PutLog(t.Context(), "mine", 0, chunks(nil, "x")),
	} {
		if !errors.Is(err, link.ErrBroken) {
			t.Errorf("%s = %v, want ErrBroken", call, err)
		}
	}
	old.Close()
	if _, err := r.Node("n"); err != nil {
		t.Errorf("closing the old session took the new one: %v", err)
	}
}
