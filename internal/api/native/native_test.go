package native_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/google/go-cmp/cmp"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/model"
)

func command(image string, options *berthv1.JobOptions) *berthv1.SubmitJobRequest {
	return &berthv1.SubmitJobRequest{Source: &berthv1.SubmitJobRequest_Command{Command: &berthv1.Command{Image: image}}, Options: options}
}

// sequence returns a job whose ops run one after another.
func sequence(ids ...string) *berthv1.SubmitJobRequest {
	var ops []string
	for _, id := range ids {
		ops = append(ops, fmt.Sprintf(`{"id": %q, "type": "container/run", "args": {"image": "i"}}`, id))
	}
	text := `{"version": "0.1", "type": "container", "ops": [` + strings.Join(ops, ",") + `]}`
	return &berthv1.SubmitJobRequest{Source: &berthv1.SubmitJobRequest_Definition{Definition: []byte(text)}}
}

func task(index int, phase model.TaskPhase) model.TaskState {
	return model.TaskState{Index: index, Phase: phase, BeganAt: time.Unix(1, 0)}
}

func second[T any](_ T, err error) error { return err }

func TestRefusalsHaveTheirCodeAndTheWayOut(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	running, ended := c.submit(command("i", nil)), c.submit(command("i", &berthv1.JobOptions{Retries: new(int32(5))}))
	c.report(ended, model.AllocationReleased, model.Outcome{})
	submit := func(r *berthv1.SubmitJobRequest) error { return second(c.Jobs.SubmitJob(ctx, r)) }
	logs := func(r *berthv1.ReadLogsRequest) (last error) {
		for _, err := range c.ReadLogs(ctx, r) {
			last = err
		}
		return last
	}
	const invalid, notFound, conflict = connect.CodeInvalidArgument, connect.CodeNotFound, connect.CodeFailedPrecondition
	for _, want := range []struct {
		err  error
		code connect.Code
		text string
	}{
		{submit(&berthv1.SubmitJobRequest{}), invalid, "empty"},
		{submit(sequence("twin", "twin")), invalid, "twin"},
		{submit(command("Not An Image", nil)), invalid, "Not An Image"},
		{submit(command("i", &berthv1.JobOptions{Network: "host"})), invalid, "private or none"},
		{submit(command("i", &berthv1.JobOptions{Pool: "gpu"})), conflict, `pool "gpu"`},
		{submit(command("i", &berthv1.JobOptions{Limits: &berthv1.Limits{Pids: 50}})), conflict, "berth doctor"},
		{second(c.Jobs.GetJob(ctx, &berthv1.GetJobRequest{})), invalid, "empty"},
		{second(c.Jobs.StopJob(ctx, &berthv1.StopJobRequest{Id: "%"})), notFound, "berth job ls"},
		{second(c.Jobs.DeleteJob(ctx, &berthv1.DeleteJobRequest{Id: running[:10]})), conflict, "--force"},
		{second(c.Jobs.ListJobs(ctx, &berthv1.ListJobsRequest{PageToken: "x"})), invalid, "page token"},
		{logs(&berthv1.ReadLogsRequest{Id: running, Op: "x"}), notFound, `no op "x"`},
		{logs(&berthv1.ReadLogsRequest{Id: running, Attempt: 2}), notFound, "no attempt 2"},
		{logs(&berthv1.ReadLogsRequest{Id: ended, Attempt: 2}), notFound, "no attempt 2"},
		{logs(&berthv1.ReadLogsRequest{Id: running, Offsets: map[string]int64{"main": -1}}), invalid, "negative"},
		{second(c.Images.ListImages(ctx, &berthv1.ListImagesRequest{Node: "n"})), connect.CodeUnavailable, "not UTF-8"},
	} {
		if connect.CodeOf(want.err) != want.code || !strings.Contains(fmt.Sprint(want.err), want.text) {
			t.Errorf("got %v, want %s with %q", want.err, want.code, want.text)
		}
	}
}

func TestFollowerGetsEachLogWholeAcrossTheHandOver(t *testing.T) {
	c := newCluster(t)
	id := c.submit(sequence("a", "b", "never"))
	c.report(id, model.AllocationRunning, model.Outcome{}, task(0, model.TaskRunning))
	var got []string
	for chunk, err := range c.ReadLogs(t.Context(), &berthv1.ReadLogsRequest{Id: id, Follow: true}) {
		c.must(err)
		if got = append(got, chunk.GetOp()+":"+string(chunk.GetData())); len(got) == 1 {
			c.putLog(id, 0, "hello world")
			c.putLog(id, 1, "hello again")
			c.report(id, model.AllocationReleased, model.Outcome{Cause: model.CauseOwner}, task(0, model.TaskSucceeded), task(1, model.TaskStopped))
			close(c.handedOver)
		}
	}
	if diff := cmp.Diff([]string{"a:hello ", "a:world", "a:", "b:hello again", "b:"}, got); diff != "" {
		t.Errorf("chunks (-want +got):\n%s", diff)
	}
}

func TestWatchSendsAllOpsAndThenTheChangedOnes(t *testing.T) {
	c := newCluster(t)
	id := c.submit(sequence("a", "b"))
	var got []string
	for update, err := range c.WatchJob(t.Context(), id) {
		c.must(err)
		line := fmt.Sprint(update.GetJob().GetState(), update.GetJob().GetExitCode())
		for _, op := range update.GetOps() {
			line += fmt.Sprint(" ", op.GetId(), "=", op.GetState())
		}
		switch got = append(got, line); len(got) {
		case 1:
			c.report(id, model.AllocationRunning, model.Outcome{}, task(0, model.TaskSucceeded))
		case 2: // as from a node that has lost its records
			c.report(id, model.AllocationFinished, model.Outcome{Cause: model.CauseNodeDown})
		}
	}
	want := []string{
		"JOB_STATE_RUNNING 0 a=OP_STATE_PENDING b=OP_STATE_PENDING",
		"JOB_STATE_RUNNING 0 a=OP_STATE_SUCCEEDED",
		"JOB_STATE_FAILED 125 b=OP_STATE_STOPPED",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("updates (-want +got):\n%s", diff)
	}
}

func TestForcedDeleteKillsTheJobAndLeavesNothing(t *testing.T) {
	c, deleted := newCluster(t), make(chan error)
	id := c.submit(command("i", nil))
	go func() {
		deleted <- second(c.Jobs.DeleteJob(t.Context(), &berthv1.DeleteJobRequest{Id: id, Force: true}))
	}()
	for killed := false; !killed; {
		assignments, err := c.session.Assignments(t.Context())
		c.must(err)
		killed = slices.ContainsFunc(assignments.Allocations, func(a model.Allocation) bool { return a.Want == model.WantKill })
	}
	c.report(id, model.AllocationFinished, model.Outcome{Cause: model.CauseOwner})
	c.putLog(id, 0, "late")
	c.report(id, model.AllocationReleased, model.Outcome{})
	c.must(<-deleted)

	status, err := c.Server.GetStatus(t.Context(), &berthv1.GetStatusRequest{})
	c.must(err)
	logs, _ := os.ReadDir(c.logs + "/logs")
	_, err = c.Jobs.GetJob(t.Context(), &berthv1.GetJobRequest{Id: id})
	if len(logs) > 0 || connect.CodeOf(err) != connect.CodeNotFound || status.GetNodes()[0].GetBookedMemoryBytes() != 0 {
		t.Errorf("logs: %v; the job: %v; the server: %v", logs, err, status)
	}
}

func TestListPagesThroughJobsWhoseIDsMayBeAmbiguous(t *testing.T) {
	c := newCluster(t)
	var want, got []string
	starts := map[string]int{}
	for ambiguous := ""; ambiguous == "" || len(want) < 5; {
		id := c.submit(command("i", nil))
		want = slices.Insert(want, 0, id)
		if starts[id[:1]]++; starts[id[:1]] > 1 {
			ambiguous = id[:1]
			if _, err := c.Jobs.GetJob(t.Context(), &berthv1.GetJobRequest{Id: ambiguous}); connect.CodeOf(err) != connect.CodeInvalidArgument {
				t.Errorf("an ambiguous id gives %v", err)
			}
		}
	}
	for request := (&berthv1.ListJobsRequest{PageSize: 2}); len(got) == 0 || request.PageToken != ""; {
		page, err := c.Jobs.ListJobs(t.Context(), request)
		c.must(err)
		for _, job := range page.GetJobs() {
			got = append(got, job.GetId())
		}
		request.PageToken = page.GetNextPageToken()
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("jobs (-want +got):\n%s", diff)
	}
}
