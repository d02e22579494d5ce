package runner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
)

// A rehearsal plays the tasks of a graph, and checks each step that it is given.
type rehearsal struct {
	*testing.T
	*graph
	journal  []entry
	stopping map[int]bool
}

func rehearse(t *testing.T, plan *model.Plan, journal []entry) *rehearsal {
	r := &rehearsal{T: t, graph: newGraph(plan), journal: slices.Clone(journal), stopping: map[int]bool{}}
	r.replay(journal)
	return r
}

func (r *rehearsal) record(state model.TaskState) {
	if r.tasks[state.Index].Phase.Ended() {
		r.Fatalf("task %d ended twice", state.Index)
	}
	state = r.observe(state)
	r.journal = append(r.journal, entry{Task: &state})
}

// settle takes steps until none is due.
func (r *rehearsal) settle() (done bool) {
	for {
		steps, done := r.next()
		if len(steps) == 0 {
			return done
		}
		for _, s := range steps {
			switch {
			case s.start:
				r.checkStart(s.task)
				r.record(model.TaskState{Index: s.task, Phase: model.TaskStarting})
			case s.stop:
				r.stopping[s.task] = true
			default:
				r.record(s.state)
			}
		}
	}
}

// circumstances works out from the tasks' states alone what the graph keeps count of.
func (r *rehearsal) circumstances(i int) (inTurn, ready, doomed bool) {
	task := r.plan.Tasks[i]
	inTurn = !slices.ContainsFunc(r.tasks, func(o model.TaskState) bool { return r.plan.Tasks[o.Index].Stage < task.Stage && !o.Phase.Ended() })
	ready = !slices.ContainsFunc(task.DependsOn, func(d int) bool { return !r.tasks[d].Ready })
	doomed = r.cause != "" || slices.ContainsFunc(task.DependsOn, func(d int) bool {
		return r.tasks[d].Phase.Ended() && (task.StopWithDependencies || !r.tasks[d].Ready)
	})
	return inTurn, ready, doomed
}

func (r *rehearsal) checkStart(i int) {
	if inTurn, ready, doomed := r.circumstances(i); r.tasks[i].Phase != model.TaskPending || !inTurn || !ready || doomed {
		r.Fatalf("task %d was started as %q; in turn: %t, dependencies ready: %t, doomed: %t", i, r.tasks[i].Phase, inTurn, ready, doomed)
	}
}

// active returns the tasks under way, and checks that the graph has missed no step.
func (r *rehearsal) active() (active []model.TaskState) {
	for i, state := range r.tasks {
		inTurn, ready, doomed := r.circumstances(i)
		switch {
		case state.Phase.Ended():
		case state.Phase != model.TaskPending:
			if active = append(active, state); r.stopping[i] != doomed {
				r.Fatalf("task %d is stopping: %t, want %t", i, r.stopping[i], doomed)
			}
		case inTurn && (ready || doomed):
			r.Fatalf("task %d was forgotten", i)
		}
	}
	if len(active) == 0 {
		r.Fatalf("the plan is stuck: %+v", r.tasks)
	}
	return active
}

func (r *rehearsal) playOut(random *rand.Rand) {
	for !r.settle() {
		active := r.active()
		state := active[random.IntN(len(active))]
		switch n := random.IntN(40); {
		case n == 0:
			r.end(model.CauseOwner)
			r.journal = append(r.journal, entry{Cause: r.cause})
			continue
		case n < 20:
			state.Phase, state.Ready = model.TaskRunning, state.Ready || n > 4
		case n < 24:
			state.Phase, state.ExitCode = model.TaskFailed, 1+state.Index
		case n < 36 && r.stopping[state.Index]:
			state.Phase = model.TaskStopped
		default:
			state.Phase, state.Ready = model.TaskSucceeded, state.Ready || n < 38
		}
		r.record(state)
	}
	if i := slices.IndexFunc(r.tasks, func(s model.TaskState) bool { return !s.Phase.Ended() }); i >= 0 {
		r.Fatalf("the plan is done before task %d", i)
	}
}

// randomPlan lets a task depend on ones before or after it in the plan.
func randomPlan(random *rand.Rand) *model.Plan {
	plan := &model.Plan{Tasks: make([]model.Task, 1+random.IntN(9)), FailFast: random.IntN(4) == 0}
	order, stage := random.Perm(len(plan.Tasks)), 0
	for n, i := range order {
		plan.Tasks[i] = model.Task{Name: fmt.Sprint(i), Stage: stage, StopWithDependencies: random.IntN(3) == 0}
		for _, d := range order[:n] {
			if random.IntN(3) == 0 {
				plan.Tasks[i].DependsOn = append(plan.Tasks[i].DependsOn, d)
			}
		}
		stage += random.IntN(4) / 3
	}
	return plan
}

func TestGraphKeepsItsRulesAndResumesFromAnyPoint(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			plan := randomPlan(random)
			first := rehearse(t, plan, nil)
			first.playOut(random)
			for n := range first.journal {
				rehearse(t, plan, first.journal[:n]).playOut(random)
			}
			again := rehearse(t, plan, first.journal)
			if !again.settle() || !cmp.Equal(first.tasks, again.tasks) || first.outcome(time.Time{}) != again.outcome(time.Time{}) {
				t.Errorf("the whole journal gives %+v, want %+v", again.tasks, first.tasks)
			}
		})
	}
}

func TestChangeInALargeStageConcernsOnlyItsDependents(t *testing.T) {
	plan := &model.Plan{Tasks: make([]model.Task, 10_000)}
	for i := 1; i < len(plan.Tasks); i++ {
		plan.Tasks[i].DependsOn = []int{i - 1}
	}
	g := newGraph(plan)
	for i := range plan.Tasks {
		if steps, _ := g.next(); len(steps) != 1 || steps[0].task != i || !steps[0].start {
			t.Fatalf("steps = %+v, want the start of task %d", steps, i)
		}
		if g.observe(model.TaskState{Index: i, Phase: model.TaskRunning, Ready: true}); len(g.due) > 1 {
			t.Fatalf("%d tasks are to be looked at after a change of one", len(g.due))
		}
	}
}

func TestOutcome(t *testing.T) {
	succeeded, stopped := model.TaskState{Phase: model.TaskSucceeded, Ready: true}, model.TaskState{Phase: model.TaskStopped}
	timedOut := model.TaskState{Phase: model.TaskStopped, Cause: model.CauseTimeout}
	failed := func(code int) model.TaskState { return model.TaskState{Phase: model.TaskFailed, ExitCode: code} }
	for name, c := range map[string]struct {
		ended model.Cause
		a, b  model.TaskState
		cause model.Cause
		code  int
	}{
		"the first failure counts":         {"", failed(3), failed(4), "", 3},
		"a stopped sidecar has not failed": {"", succeeded, stopped, "", 0},
		"a stop that came too late":        {model.CauseOwner, succeeded, succeeded, "", 0},
		"a stop":                           {model.CauseOwner, failed(3), stopped, model.CauseOwner, 3},
		"a shim's deadline":                {"", timedOut, stopped, model.CauseTimeout, 0},
		"a shim's deadline and a stop":     {model.CauseOwner, timedOut, timedOut, model.CauseOwner, 0},
		"a signal from the machine":        {"", stopped, stopped, model.CauseNodeDown, 0},
	} {
		g := newGraph(&model.Plan{Tasks: []model.Task{{}, {DependsOn: []int{0}, StopWithDependencies: true}}})
		c.b.Index = 1
		g.replay([]entry{{Cause: c.ended}, {Task: &c.a}, {Task: &c.b}})
		if got := g.outcome(time.Time{}); got.Cause != c.cause || got.ExitCode != c.code {
			t.Errorf("%s: outcome = %+v, want cause %q and code %d", name, got, c.cause, c.code)
		}
	}
}
