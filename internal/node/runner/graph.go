package runner

import (
	"fmt"
	"time"

	"github.com/berth/berth/internal/model"
)

// A graph decides what happens next in a plan, from the states of its tasks
// alone. It does no I/O, so it resumes from any recorded states.
type graph struct {
	plan  *model.Plan
	tasks []model.TaskState
	// cause, once set, ends the whole plan.
	cause model.Cause
	// stages indexes the tasks that may not have ended, by stage.
	stages [][]int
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
	g := &graph{plan: plan, tasks: make([]model.TaskState, len(plan.Tasks))}
	for i := range plan.Tasks {
		g.tasks[i].Index = i
		for stage := plan.Tasks[i].Stage; len(g.stages) <= stage; {
			g.stages = append(g.stages, nil)
		}
		g.stages[plan.Tasks[i].Stage] = append(g.stages[plan.Tasks[i].Stage], i)
	}
	return g
}

// end ends the plan, unless it is ending already.
func (g *graph) end(cause model.Cause) {
	if g.cause == "" {
		g.cause = cause
	}
}

// observe records a task's state. A stopped one is given the cause that the
// graph had for it; without any, something on the machine signalled it.
func (g *graph) observe(state model.TaskState) model.TaskState {
	if state.Phase == model.TaskStopped && state.Cause != model.CauseDependency {
		if state.Cause == "" {
			state.Cause = g.stopCause(state.Index)
		}
		if state.Cause == "" {
			state.Cause = model.CauseNodeDown
		}
		if state.Cause != model.CauseDependency {
			g.end(state.Cause)
		}
	}
	if state.Phase == model.TaskStopped {
		state.Reason = g.explain(state.Index, state.Cause)
	}
	if state.Phase == model.TaskFailed && g.plan.FailFast {
		g.end(model.CauseFailFast)
	}
	g.tasks[state.Index] = state
	return state
}

// next returns the steps that are due, and whether every task has ended. A stop
// is repeated until its task has ended.
func (g *graph) next() (steps []step, done bool) {
	for len(g.stages) > 0 {
		open := g.stages[0][:0]
		for _, i := range g.stages[0] {
			if g.tasks[i].Phase.Ended() {
				continue
			}
			open = append(open, i)
			if s, due := g.stepFor(i); due {
				steps = append(steps, s)
			}
		}
		if g.stages[0] = open; len(open) > 0 {
			return steps, false
		}
		g.stages = g.stages[1:]
	}
	return nil, true
}

func (g *graph) stepFor(i int) (step, bool) {
	cause := g.stopCause(i)
	if g.tasks[i].Phase != model.TaskPending {
		return step{task: i, stop: true}, cause != ""
	}
	ready := true
	for _, d := range g.plan.Tasks[i].DependsOn {
		if dependency := &g.tasks[d]; dependency.Ready {
			continue
		} else if dependency.Phase.Ended() && g.cause == "" {
			reason := fmt.Sprintf("never started: %q ended without being ready", g.plan.Tasks[d].Name)
			return step{task: i, state: model.TaskState{Index: i, Phase: model.TaskSkipped, Reason: reason}}, true
		}
		ready = false
	}
	if cause != "" {
		return step{task: i, state: model.TaskState{Index: i, Phase: model.TaskStopped, Cause: cause}}, true
	}
	return step{task: i, start: true}, ready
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
	if task := &g.plan.Tasks[i]; task.StopWithDependencies {
		for _, d := range task.DependsOn {
			if g.tasks[d].Phase.Ended() {
				return d
			}
		}
	}
	return -1
}

func (g *graph) explain(i int, cause model.Cause) string {
	switch cause {
	case model.CauseOwner:
		return "stopped on request"
	case model.CauseTimeout:
		return fmt.Sprintf("the time limit of %s was reached; raise it with --timeout", g.plan.Timeout)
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
		if t.Phase == model.TaskStopped && t.Cause == g.cause {
			outcome.Cause = g.cause
		}
	}
	if outcome.Cause != "" && outcome.Cause != model.CauseFailFast {
		outcome.Reason = g.explain(0, g.cause)
	}
	return outcome
}
