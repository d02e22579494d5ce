package nodes

import (
	"errors"
	"testing"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

const grace = time.Minute

// A world is one node with one running allocation, and a clock.
type world struct {
	*testing.T
	*ledger.State
	now       time.Time
	connected bool
	deaf      bool
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, State: ledger.NewState(), now: time.Unix(1e9, 0), connected: true}
	w.decide(Register(model.Node{ID: "n"}, grace))
	a := mine()
	a.Status = model.Status{Sequence: 1, Phase: model.AllocationRunning}
	w.Apply(model.Changes{Allocations: []model.Allocation{a}})
	return w
}

func (w *world) decide(decision ledger.Decision) {
	w.Helper()
	if _, err := w.Decide(w.now, decision); err != nil {
		w.Fatal(err)
	}
}

// after lets time pass, reviews, and returns how soon the next review is due.
func (w *world) after(d time.Duration) time.Duration {
	w.now = w.now.Add(d)
	changes, next := Review(w.State, w.now, func(string) bool { return w.connected }, w.deaf)
	if w.Apply(changes); next.IsZero() {
		return 0
	}
	return next.Sub(w.now)
}

func (w *world) expect(presence model.Presence, phase model.AllocationPhase) {
	w.Helper()
	if n, a := w.Nodes["n"], w.Allocations["mine"]; n.Presence != presence || a.Status.Phase != phase {
		w.Fatalf("the node is %q and its allocation in phase %d, want %q and %d", n.Presence, a.Status.Phase, presence, phase)
	}
}

func TestNodeIsLostOnlyAfterAWholeGracePeriodOfOneServers(t *testing.T) {
	w := newWorld(t)
	if due := w.after(time.Hour); due != 0 {
		t.Errorf("an idle cluster is reviewed again in %s", due)
	}
	w.connected = false
	if due := w.after(time.Hour); due != grace {
		t.Errorf("a silent node is reviewed again in %s", due)
	}
	w.after(grace - 1)
	w.now = w.now.Add(24 * time.Hour) // without a server
	w.decide(Restart)
	w.after(grace - 1)
	w.expect(model.NodeSilent, model.AllocationRunning)
	w.after(1)
	w.expect(model.NodeLost, model.AllocationFinished)
	if a := w.Allocations["mine"]; a.Want != model.WantKill || a.Generation != 2 || a.StoppedByOwner() {
		t.Errorf("the stale copy is %+v, want it killed on the node's return", a)
	}

	w.decide(Register(model.Node{ID: "n"}, grace))
	running := model.Report{Allocation: "mine", Status: model.Status{Sequence: 2, Phase: model.AllocationRunning}}
	if _, err := Record("n", running)(w.State, w.now); !errors.Is(err, link.ErrStale) {
		t.Errorf("the stale copy's report gives %v", err)
	}
	w.decide(Record("n", model.Report{Allocation: "mine", Status: model.Status{Sequence: 3, Phase: model.AllocationFinished}}))
	if cause := w.Allocations["mine"].Status.Outcome.Cause; cause != model.CauseLost {
		t.Errorf("the stale copy's result replaced the loss: the cause is %q", cause)
	}
}

func TestDeafServerGivesUpOnlyItsOwnNode(t *testing.T) {
	w := newWorld(t)
	w.Apply(model.Changes{Nodes: []model.Node{{ID: "remote", Key: "k", Pool: "p"}}})
	w.decide(Register(model.Node{ID: "remote", Key: "k"}, grace))
	w.connected, w.deaf = false, true
	w.decide(Restart)
	if due := w.after(time.Hour); due != 0 || w.Nodes["remote"].Presence != model.NodeSilent {
		t.Errorf("a node that cannot connect is %s, and is reviewed again in %s", w.Nodes["remote"].Presence, due)
	}
	w.expect(model.NodeLost, model.AllocationFinished)
}

func TestShorterGraceDoesNotUndercutALease(t *testing.T) {
	w := newWorld(t)
	w.decide(Register(model.Node{ID: "n"}, time.Second))
	if n := w.Nodes["n"]; n.Grace != grace || lease(n) >= grace {
		t.Errorf("with work under way the grace is %s and a lease %s", n.Grace, lease(n))
	}
}

func TestDrainStopsWorkOnlyAtItsDeadline(t *testing.T) {
	w := newWorld(t)
	w.decide(update("n", Update{Duty: new(model.DutyDraining)}))
	w.after(time.Hour)
	w.decide(update("n", Update{Duty: new(model.DutyDraining), DrainWithin: new(time.Minute)}))
	if due := w.after(time.Second); due != 59*time.Second || w.Allocations["mine"].Want != model.WantRun {
		t.Fatalf("before the deadline: due in %s, %+v", due, w.Allocations["mine"])
	}
	w.after(time.Minute)
	w.after(time.Minute)
	if a := w.Allocations["mine"]; a.Want != model.WantStop || a.Cause != model.CauseDrain || a.Generation != 2 {
		t.Errorf("after the deadline: %+v", a)
	}
}

func TestRemovalClearsTheBooksAndNeedsForceForUnfinishedWork(t *testing.T) {
	w := newWorld(t)
	if _, err := remove("n", false)(w.State, w.now); !errors.Is(err, model.ErrConflict) {
		t.Errorf("removing a busy node gives %v", err)
	}
	w.decide(remove("n", true))
	if len(w.Nodes)+len(w.Allocations) != 0 {
		t.Errorf("left over: %v, %v", w.Nodes, w.Allocations)
	}
}

func TestOnlyTheKeyThatJoinedIsTheNode(t *testing.T) {
	w := newWorld(t)
	w.Apply(model.Changes{Nodes: []model.Node{{ID: "remote", Key: "k", Pool: "p"}}})
	for _, claim := range []model.Node{{ID: "remote", Key: "other"}, {ID: "remote"}, {ID: "n", Key: "k"}, {ID: "new", Key: "k"}} {
		if _, err := Register(claim, grace)(w.State, w.now); !errors.Is(err, link.ErrRevoked) {
			t.Errorf("%s with the key %q gives %v", claim.ID, claim.Key, err)
		}
	}
	w.decide(Register(model.Node{ID: "remote", Key: "k", Pool: "secret", Labels: map[string]string{"trusted": "yes"}}, grace))
	if n := w.Nodes["remote"]; n.Pool != "p" || len(n.Labels) > 0 {
		t.Errorf("the node has given itself the pool %s and the labels %v", n.Pool, n.Labels)
	}
}
