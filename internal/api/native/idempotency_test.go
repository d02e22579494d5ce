package native_test

import (
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/model"
)

func keyed(key, image string) *berthv1.SubmitJobRequest {
	return &berthv1.SubmitJobRequest{
		IdempotencyKey: key, Source: &berthv1.SubmitJobRequest_Command{Command: &berthv1.Command{Image: image}},
		Options: &berthv1.JobOptions{Env: map[string]string{"A": "1", "B": "2", "C": "3", "D": "4"}},
	}
}

func (c *cluster) countJobs() (n int) {
	for page, err := range client.Pages(c.Context(), c.Jobs.ListJobs, &berthv1.ListJobsRequest{PageSize: 1}) {
		c.must(err)
		n += len(page.GetJobs())
	}
	return n
}

func TestRepeatsOfASubmissionMakeOneJob(t *testing.T) {
	c := newCluster(t)
	ids := make([]string, 16)
	var all sync.WaitGroup
	for i := range ids {
		all.Go(func() {
			request := keyed("k", "i")
			request.Credentials = []*berthv1.RegistryCredential{{Registry: "r.test", Password: strings.Repeat("p", i)}}
			response, err := c.Jobs.SubmitJob(t.Context(), request)
			if ids[i] = response.GetId(); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if want := strings.Repeat(ids[0], len(ids)); strings.Join(ids, "") != want || c.countJobs() != 1 {
		t.Fatalf("the answers are %v, and there are %d jobs; want one job", ids, c.countJobs())
	}

	_, err := c.Jobs.SubmitJob(t.Context(), keyed("k", "another"))
	if connect.CodeOf(err) != connect.CodeFailedPrecondition || !strings.Contains(err.Error(), ids[0]) {
		t.Errorf("another request with the key gives %v, want a refusal that names the job", err)
	}
	c.report(ids[0], model.AllocationReleased, model.Outcome{})
	_, err = c.Jobs.DeleteJob(t.Context(), &berthv1.DeleteJobRequest{Id: ids[0]})
	if c.must(err); c.submit(keyed("k", "i")) != ids[0] || c.countJobs() != 0 {
		t.Error("a repeat has made the job again after its removal")
	}
	if c.submit(keyed("", "i")); c.submit(keyed("", "i")) == "" || c.countJobs() != 2 {
		t.Error("two requests without a key have not made two jobs")
	}
}

func TestARefusedSubmissionDoesNotUseItsKey(t *testing.T) {
	c := newCluster(t)
	for _, bad := range []*berthv1.SubmitJobRequest{keyed("k", "Not An Image"), keyed("a\nb", "i"), keyed(strings.Repeat("k", 201), "i")} {
		if _, err := c.Jobs.SubmitJob(t.Context(), bad); connect.CodeOf(err) != connect.CodeInvalidArgument {
			t.Errorf("%v gives %v, want it refused", bad, err)
		}
	}
	if c.submit(keyed("k", "i")); c.countJobs() != 1 {
		t.Errorf("there are %d jobs, want 1", c.countJobs())
	}
}

func TestAResumedWatchOfAJobGetsTheOpsThatChanged(t *testing.T) {
	c := newCluster(t)
	id := c.submit(&berthv1.SubmitJobRequest{Source: &berthv1.SubmitJobRequest_Definition{Definition: []byte(`{"version": "0.1", "type": "container", "ops": [
		{"id": "a", "type": "container/run", "args": {"image": "i"}}, {"id": "b", "type": "container/run", "args": {"image": "i"}}]}`)}})
	watch := func(revision int64) (ops string, next int64) {
		stream, err := c.Jobs.WatchJob(t.Context(), &berthv1.WatchJobRequest{Id: id, Revision: revision})
		c.must(err)
		defer stream.Close()
		stream.Receive()
		c.must(stream.Err())
		for _, op := range stream.Msg().GetOps() {
			ops += op.GetId()
		}
		return ops, stream.Msg().GetRevision()
	}
	c.report(id, model.AllocationRunning, model.Outcome{}, model.TaskState{Index: 0, Phase: model.TaskRunning}, model.TaskState{Index: 1, Phase: model.TaskStarting})
	all, revision := watch(0)
	none, _ := watch(revision)
	c.report(id, model.AllocationRunning, model.Outcome{}, model.TaskState{Index: 1, Phase: model.TaskRunning})
	changed, _ := watch(revision)
	unknown, _ := watch(revision + 1000)
	if got := []string{all, none, changed, unknown}; strings.Join(got, ",") != "ab,,b,ab" {
		t.Errorf("the ops sent at first, on resuming, after a change and for an unknown revision are %q", got)
	}
}
