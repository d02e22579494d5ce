package nosana

import (
	"testing"

	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/model"
)

func TestProgressOfAnOp(t *testing.T) {
	type state = model.TaskState
	running, ready := state{Phase: model.TaskRunning}, state{Phase: model.TaskRunning, Ready: true}
	for _, c := range []struct {
		want       string
		job        model.JobPhase
		stage      int
		stopping   bool
		needed, op state
	}{
		{want: "init", job: model.JobQueued},
		{want: "pending", job: model.JobRunning, stage: 1, needed: ready},
		{want: "waiting", job: model.JobRunning, needed: running},
		{want: "starting", job: model.JobRunning, needed: ready},
		{want: "starting", job: model.JobRunning, op: state{Phase: model.TaskStarting}},
		{want: "running", job: model.JobRunning, op: running},
		{want: "restarting", job: model.JobRunning, op: state{Phase: model.TaskRunning, Ordered: model.VerbRestart}},
		{want: "stopping", job: model.JobRunning, op: state{Phase: model.TaskRunning, Ordered: model.VerbStop}},
		{want: "stopping", job: model.JobRunning, op: running, stopping: true},
		{want: "stopped", job: model.JobRunning, op: state{Phase: model.TaskSkipped}},
		{want: "stopped", job: model.JobStopped},
		{want: "finished", job: model.JobFailed, op: state{Phase: model.TaskFailed, ExitCode: 2}},
		{want: "failed", job: model.JobFailed, op: state{Phase: model.TaskFailed, ExitCode: 2, Errors: []model.TaskError{{}}}},
	} {
		v := &jobs.View{
			Job:   model.Job{Phase: c.job},
			Plan:  &model.Plan{Tasks: []model.Task{{Name: "needed"}, {Name: "op", Stage: c.stage, DependsOn: []int{0}}}},
			Tasks: []state{c.needed, c.op},
		}
		if c.stopping {
			v.Allocation.Want = model.WantStop
		}
		if got := *newOperations(v).one("op")["op"]; got != c.want {
			t.Errorf("got %q for %+v", got, c)
		}
	}
}
