package jobs

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// A restored has one node with room to spare, and a job of each kind that is unfinished.
type restored struct {
	*testing.T
	state *ledger.State
	jobs  map[string]model.Job
}

func newRestored(t *testing.T) *restored {
	r := &restored{t, ledger.NewState(), map[string]model.Job{}}
	r.must(nodes.Register(model.Node{ID: "n", Machine: model.Machine{Capacity: model.Resources{MilliCPU: 4000, Memory: 4 << 30}}}, time.Minute))
	job := func(id string, phase model.JobPhase, attempts ...string) model.Job {
		return model.Job{
			ID: id, Namespace: model.DefaultNamespace, Phase: phase, Allocations: attempts, Retries: 3, Receive: model.TransferCall,
			Demand: model.Demand{Pool: model.DefaultPool, Resources: model.Resources{MilliCPU: 1, Memory: 1}},
		}
	}
	running, held := job("running", model.JobRunning, "running.1"), job("held", model.JobQueued)
	running.Sweep, held.Sweep = model.SweepRow{Sweep: "s", Row: 1, Parallel: 1}, model.SweepRow{Sweep: "s", Row: 2, Parallel: 1, Held: true}
	r.state.Apply(model.Changes{
		Jobs: []model.Job{
			job("awaiting", model.JobAwaiting), job("queued", model.JobQueued), job("retry", model.JobQueued, "retry.1"),
			job("delivering", model.JobDelivering), running, held,
		},
		Allocations: []model.Allocation{{
			ID: "running.1", Namespace: running.Namespace, Owner: running.ID, Node: "n", Demand: running.Demand, Generation: 2,
			Status: model.Status{Sequence: 5, Phase: model.AllocationRunning},
		}},
	})
	for range 2 { // as after a crash
		r.must(AfterRestore(time.Unix(1e9, 0)))
	}
	return r
}

func (r *restored) decide(decision ledger.Decision) error {
	changes, err := r.state.Decide(time.Unix(2e9, 0), decision, Control)
	for _, job := range changes.Jobs {
		r.jobs[job.ID] = job
	}
	for _, a := range changes.Allocations {
		if a.ID != "running.1" {
			r.Errorf("%s was started", a.ID)
		}
	}
	return err
}

func (r *restored) must(decision ledger.Decision) {
	r.Helper()
	if err := r.decide(decision); err != nil {
		r.Fatal(err)
	}
}

func finished(sequence int64, outcome model.Outcome) ledger.Decision {
	return nodes.Record("n", model.Report{Allocation: "running.1", Status: model.Status{Sequence: sequence, Phase: model.AllocationFinished, Outcome: outcome}})
}

func TestRestoredJobsWithoutANodeFailAndDeliverNothing(t *testing.T) {
	r := newRestored(t)
	for id, was := range map[string]string{"awaiting": "waiting for its definition", "queued": "was queued", "held": "was queued", "retry": "due a retry"} {
		if job := r.jobs[id]; job.Phase != model.JobFailed || job.ExitCode != model.ExitCodeBerth || !strings.Contains(job.Reason, was) || !strings.Contains(job.Reason, "2001-09-09") {
			t.Errorf("the job is %+v", job)
		}
	}
	if phase := r.state.Jobs["delivering"].Phase; phase != model.JobDelivering {
		t.Errorf("the job whose result is known is %q", phase)
	}
}

func TestRestoredAllocationIsAheadOfItsNodeAndAcknowledgesNoOldReport(t *testing.T) {
	const onNode = 1_000_000 // how far the lost server and the node got
	r := newRestored(t)
	if a := r.state.Allocations["running.1"]; a.Generation <= onNode {
		t.Errorf("the node would ignore generation %d", a.Generation)
	}
	// An acknowledgement would let the node remove its journal.
	if err := r.decide(finished(onNode, model.Outcome{})); !errors.Is(err, link.ErrStale) || r.state.Jobs["running"].Phase != model.JobRunning {
		t.Errorf("a report from before the restore gives %v", err)
	}
}

func TestRestoredAllocationLeadsToNoRetry(t *testing.T) {
	for _, c := range []struct {
		outcome        model.Outcome
		phase, verdict model.JobPhase
		reason         string
	}{
		{model.Outcome{}, model.JobDelivering, model.JobSucceeded, ""},
		{model.Outcome{ExitCode: 3}, model.JobDelivering, model.JobFailed, "not retried"},
		{model.Outcome{Cause: model.CauseLost}, model.JobDelivering, model.JobFailed, "not retried"},
		{model.Outcome{Cause: model.CauseRestore, Reason: "unknown"}, model.JobFailed, "", "unknown"},
	} {
		r := newRestored(t)
		r.must(finished(r.state.Allocations["running.1"].Status.Sequence+1, c.outcome))
		if job := r.jobs["running"]; job.Phase != c.phase || job.Verdict != c.verdict || !strings.Contains(job.Reason, c.reason) {
			t.Errorf("after %+v the job is %+v", c.outcome, job)
		}
	}
}
