package runner

import (
	"github.com/berth/berth/internal/model"
)

// obey applies an order and returns the tasks that it changed. One that no longer
// suits the stage that is running changes nothing. Replaying a journal repeats
// this, so it depends on the graph alone.
func (g *graph) obey(o model.Order) (changed []int) {
	g.obeyed = max(g.obeyed, o.Generation)
	g.skipEndedStages()
	for _, i := range o.Tasks {
		if i < 0 || i >= len(g.tasks) {
			return nil
		}
	}
	if len(o.Tasks) == 0 || g.cause != "" || g.current == len(g.stages) {
		return nil
	}
	target := g.plan.Tasks[o.Tasks[0]].Stage
	if (target == g.current) == (o.Verb == model.VerbMove) {
		return nil
	}
	apply := func(tasks []int, change func(model.TaskState) model.TaskState) {
		for _, i := range tasks {
			g.tasks[i], changed = change(g.tasks[i]), append(changed, i)
		}
	}
	switch o.Verb {
	case model.VerbStop:
		apply(o.Tasks, halted)
	case model.VerbRestart:
		apply(o.Tasks, repeated)
	case model.VerbMove:
		apply(g.stages[g.current].tasks, halted)
		for stage := g.current + 1; stage < target; stage++ {
			apply(g.stages[stage].tasks, passedOver)
		}
		apply(g.stages[target].tasks, repeated)
	}
	g.relink()
	return changed
}

const reasonOrdered = "stopped by an order"

func halted(t model.TaskState) model.TaskState {
	switch {
	case t.Phase == model.TaskPending:
		t.Phase, t.Cause, t.Reason = model.TaskStopped, model.CauseOrder, reasonOrdered
	case !t.Phase.Ended():
		t.Ordered = model.VerbStop
	}
	return t
}

func passedOver(t model.TaskState) model.TaskState {
	if t.Phase == model.TaskPending {
		t.Phase, t.Reason = model.TaskSkipped, "never started: the job was moved past its group"
	}
	return halted(t)
}

func repeated(t model.TaskState) model.TaskState {
	switch {
	case t.Phase.Ended():
		return model.TaskState{Index: t.Index, Run: t.Run + 1}
	case t.Phase != model.TaskPending:
		t.Ordered = model.VerbRestart
	}
	return t
}

// takeOrders journals and applies the orders that are new.
func (e *execution) takeOrders(orders []model.Order) {
	for _, o := range orders {
		if o.Generation <= e.graph.obeyed {
			continue
		}
		e.write(entry{Order: &o})
		for _, i := range e.graph.obey(o) {
			state := e.graph.tasks[i]
			e.reporter.setTask(state)
			if state.Ordered != "" {
				e.active[i].stop()
			}
		}
	}
}
