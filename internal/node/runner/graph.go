package runner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/model"
)

// A graph decides what happens next in a plan, from the states of its tasks
// alone. It does no I/O, so it resumes from any recorded states. A change costs
// only as much as the tasks that it concerns, however large the plan.
type graph struct {
	plan  *model.Plan
	tasks []model.TaskState
	// cause, once set, ends the whole plan.
	cause model.Cause

	links  []links // by task
	stages []stage
	// current is the first stage that may have tasks that have not ended.
	current int
	// due has the tasks whose circumstances have changed since the last steps.
	due []int
	// obeyed is the generation of the last order.
	obeyed int64
	// draining says that tasks of a stage that was moved away from still run.
	draining bool
}

type stage struct {
	tasks []int
	open  int // how many have not ended
}

// links are a task's place among its dependencies and dependents.
type links struct {
	dependents []int
	// unready counts the dependencies that have not been ready.
	unready int
	// ended is the first dependency that ended, and lost the first that did so
	// without being ready. Either is -1 if there is none.
	ended, lost int
}

// A step is something to do to a task: start it, stop it, or record that it
// has ended without having begun.
type step struct {
	task  int
	start bool
	stop  bool
	state model.TaskState
}

func newGraph(plan *model.Plan) *graph {
	g := &graph{plan: plan, tasks: make([]model.TaskState, len(plan.Tasks)), links: make([]links, len(plan.Tasks))}
	for i := range plan.Tasks {
		task := &plan.Tasks[i]
		g.tasks[i].Index = i
		for _, d := range task.DependsOn {
			g.links[d].dependents = append(g.links[d].dependents, i)
		}
		for len(g.stages) <= task.Stage {
			g.stages = append(g.stages, stage{})
		}
		g.stages[task.Stage].tasks = append(g.stages[task.Stage].tasks, i)
	}
	g.relink()
	return g
}

// relink works out anew all that follows from the tasks' states. It is for
// orders, which take tasks back; set keeps up with tasks that only advance.
func (g *graph) relink() {
	for s := range g.stages {
		g.stages[s].open = 0
	}
	for i := range g.tasks {
		l := &g.links[i]
		l.unready, l.ended, l.lost = 0, -1, -1
		for _, d := range slices.Backward(g.plan.Tasks[i].DependsOn) {
			dependency := &g.tasks[d]
			if !dependency.Ready || dependency.Ordered == model.VerbRestart {
				l.unready++
			}
			if dependency.Phase.Ended() {
				l.ended = d
			}
			if dependency.Phase.Ended() && !dependency.Ready {
				l.lost = d
			}
		}
		if !g.tasks[i].Phase.Ended() {
			g.stages[g.plan.Tasks[i].Stage].open++
		}
	}
	g.current = 0
	g.skipEndedStages()
	g.review()
	g.draining = slices.ContainsFunc(g.tasks, func(t model.TaskState) bool {
		return t.Ordered != "" && g.plan.Tasks[t.Index].Stage != g.current
	})
}

func (g *graph) skipEndedStages() {
	before := g.current
	for g.current < len(g.stages) && g.stages[g.current].open == 0 {
		g.current++
	}
	if g.current != before {
		g.review()
	}
}

// review makes next consider every task of the current stage.
func (g *graph) review() {
	if g.current < len(g.stages) {
		g.due = append(g.due, g.stages[g.current].tasks...)
	}
}

// replay brings a new graph to where a journal left off.
func (g *graph) replay(entries []entry) {
	for _, e := range entries {
		if e.Cause != "" {
			g.end(e.Cause)
		}
		if e.Order != nil {
			g.obey(*e.Order)
		}
		if t := e.Task; t != nil && t.Index >= 0 && t.Index < len(g.tasks) {
			g.observe(*t)
		}
	}
}

// end ends the plan, unless it is ending already.
func (g *graph) end(cause model.Cause) {
	if g.cause == "" {
		g.cause = cause
		g.review()
	}
}

// observe records a task's state, and returns it as recorded. A stopped task is
// given the cause that the graph had for it; without any, something on the
// machine signalled it. One that ended in order to restart is pending again.
func (g *graph) observe(state model.TaskState) model.TaskState {
	before := g.tasks[state.Index]
	if state.Phase == model.TaskStopped {
		if before.Ordered != "" && g.cause == "" {
			state.Cause = cmp.Or(state.Cause, model.CauseOrder)
		}
		state.Cause = cmp.Or(state.Cause, g.stopCause(state.Index), model.CauseNodeDown)
		if state.Cause.EndsPlan() {
			g.end(state.Cause)
		}
		state.Reason = g.explain(state.Index, state.Cause)
	}
	if state.Phase.Ended() && before.Ordered == model.VerbRestart && g.cause == "" {
		state = repeated(state)
	}
	if state.Phase == model.TaskFailed && g.plan.FailFast {
		g.end(model.CauseFailFast)
	}
	state.Ordered = ""
	if before.Ordered == "" {
		g.set(state)
		return state
	}
	if state.Run == before.Run && !state.Phase.Ended() {
		state.Ordered = before.Ordered
	}
	g.tasks[state.Index] = state
	g.relink()
	return state
}

// set stores a task's state and passes any news in it on to its dependents.
func (g *graph) set(state model.TaskState) {
	before := &g.tasks[state.Index]
	readied, ended := state.Ready && !before.Ready, state.Phase.Ended() && !before.Phase.Ended()
	*before = state
	if ended {
		g.stages[g.plan.Tasks[state.Index].Stage].open--
	} else if !readied {
		return
	}
	for _, i := range g.links[state.Index].dependents {
		l := &g.links[i]
		if readied {
			l.unready--
		}
		if ended && l.ended < 0 {
			l.ended = state.Index
		}
		if ended && !state.Ready && l.lost < 0 {
			l.lost = state.Index
		}
		g.due = append(g.due, i)
	}
}

// next returns the steps that have become due, which the caller must take, and
// whether every task has ended. A stop may be given more than once.
func (g *graph) next() (steps []step, done bool) {
	if g.skipEndedStages(); g.draining && g.cause == "" {
		return nil, false
	}
	slices.Sort(g.due)
	for _, i := range slices.Compact(g.due) {
		if g.plan.Tasks[i].Stage != g.current || g.tasks[i].Phase.Ended() {
			continue
		}
		if s, due := g.stepFor(i); due {
			steps = append(steps, s)
		}
	}
	g.due = g.due[:0]
	return steps, g.current == len(g.stages)
}

func (g *graph) stepFor(i int) (step, bool) {
	cause := g.stopCause(i)
	if g.tasks[i].Phase != model.TaskPending {
		return step{task: i, stop: true}, cause != ""
	}
	if d := g.links[i].lost; d >= 0 && g.cause == "" {
		reason := fmt.Sprintf("never started: %q ended without being ready", g.plan.Tasks[d].Name)
		return step{task: i, state: model.TaskState{Index: i, Phase: model.TaskSkipped, Reason: reason}}, true
	}
	if cause != "" {
		return step{task: i, state: model.TaskState{Index: i, Phase: model.TaskStopped, Cause: cause}}, true
	}
	return step{task: i, start: true}, g.links[i].unready == 0
}

// stopCause returns why a task should not be running, if it should not.
func (g *graph) stopCause(i int) model.Cause {
	if g.cause == "" && g.endedDependency(i) >= 0 {
		return model.CauseDependency
	}
	return g.cause
}

// endedDependency returns a task whose end stops task i, or -1.
func (g *graph) endedDependency(i int) int {
	if g.plan.Tasks[i].StopWithDependencies {
		return g.links[i].ended
	}
	return -1
}

func (g *graph) explain(i int, cause model.Cause) string {
	switch cause {
	case model.CauseOwner:
		return "stopped on request"
	case model.CauseTimeout:
		return fmt.Sprintf("the time limit of %s was reached; raise it with --timeout", g.plan.Timeout)
	case model.CauseLost:
		return "killed, as its node was cut off from the server for too long; run the job again or allow --retries"
	case model.CauseDrain:
		return "stopped, as its node was being drained; run the job again or allow --retries"
	case model.CauseOrder:
		return reasonOrdered
	case model.CauseFailFast:
		return "stopped because another op failed"
	case model.CauseDependency:
		if d := g.endedDependency(i); d >= 0 {
			return fmt.Sprintf("stopped because %q ended", g.plan.Tasks[d].Name)
		}
	}
	return "the machine shut down, or something on it sent berth-shim a signal; run the job again"
}

// outcome sums up a plan whose tasks have all ended. The plan's cause counts
// only if it stopped a task.
func (g *graph) outcome(now time.Time) model.Outcome {
	outcome := model.Outcome{At: now}
	for _, t := range g.tasks {
		if t.Phase == model.TaskFailed && outcome.ExitCode == 0 {
			outcome.ExitCode = t.ExitCode
			outcome.Reason = fmt.Sprintf("op %q %s", g.plan.Tasks[t.Index].Name, t.Reason)
		}
		// A task's cause differs from the plan's if its shim enforced the deadline
		// before the runner heard of a stop.
		if t.Phase == model.TaskStopped && t.Cause.EndsPlan() {
			outcome.Cause = g.cause
		}
	}
	if outcome.Cause != "" && outcome.Cause != model.CauseFailFast {
		outcome.Reason = g.explain(0, g.cause)
	}
	return outcome
}
