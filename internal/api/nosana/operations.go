package nosana

import (
	"slices"

	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/model"
)

// progressByOp has nil for an op that the job lacks.
type progressByOp map[string]*string

// operations tells the progress of a job's ops, in words that differ from the
// flow state's.
type operations struct {
	*jobs.View
	// stage is the one that is running, or -1.
	stage int
}

func newOperations(v *jobs.View) operations {
	if v.Job.Phase != model.JobRunning {
		return operations{v, -1}
	}
	return operations{v, v.Plan.CurrentStage(v.Tasks)}
}

func (o operations) all() progressByOp { return o.where(func(*model.Task) bool { return true }) }

func (o operations) one(name string) progressByOp {
	return progressByOp{name: o.where(func(t *model.Task) bool { return t.Name == name })[name]}
}

func (o operations) group(name string) progressByOp {
	return o.where(func(t *model.Task) bool { return t.Group == name })
}

// current includes the ops without a group that run beside what they depend on.
func (o operations) current() progressByOp {
	return o.where(func(t *model.Task) bool { return t.Stage == o.stage })
}

// currentGroup is "" if none is running.
func (o operations) currentGroup() string {
	for i := range o.Plan.Tasks {
		if t := &o.Plan.Tasks[i]; t.Stage == o.stage && len(t.DependsOn) == 0 {
			return t.Group
		}
	}
	return ""
}

func (o operations) where(selected func(*model.Task) bool) progressByOp {
	found := progressByOp{}
	for i := range o.Plan.Tasks {
		if t := &o.Plan.Tasks[i]; selected(t) {
			found[t.Name] = new(o.progress(i))
		}
	}
	return found
}

func (o operations) progress(task int) string {
	t, planned := &o.Tasks[task], &o.Plan.Tasks[task]
	switch {
	case o.Job.Phase == model.JobQueued || o.Job.Phase == model.JobAwaiting:
		return "init"
	case t.Phase == model.TaskFailed && len(t.Errors) > 0:
		return "failed"
	case t.Phase == model.TaskFailed || t.Phase == model.TaskSucceeded:
		return "finished"
	case t.Phase.Ended() || o.Job.Phase != model.JobRunning:
		return "stopped"
	case t.Ordered == model.VerbStop || o.Allocation.Want != model.WantRun:
		return "stopping"
	case t.Ordered == model.VerbRestart:
		return "restarting"
	case t.Phase == model.TaskRunning:
		return "running"
	case t.Phase == model.TaskStarting:
		return "starting"
	case planned.Stage != o.stage:
		return "pending"
	case slices.ContainsFunc(planned.DependsOn, func(d int) bool { return !o.Tasks[d].Ready }):
		return "waiting"
	}
	return "starting"
}
