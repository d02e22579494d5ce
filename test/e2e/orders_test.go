package e2e

import (
	"fmt"
	"testing"
)

// counting is an op that logs how often it has run, and then waits at its gate.
func counting(id string) op {
	return task(id, fmt.Sprintf(`echo >> /runs/%s; echo "run $(wc -l < /runs/%[1]s)"; %s`, id, gate)).mounting("runs", "/runs")
}

func (b *berth) awaitRun(id string, index, reruns int) opInfo {
	b.t.Helper()
	o := b.awaitJob(id, fmt.Sprintf("op %d runs again", index), func(j jobInfo) bool {
		return j.Ops[index].Reruns == reruns && j.Ops[index].State == "running"
	}).Ops[index]
	eventually(b.t, "the op has counted its run", func() bool {
		return b.must("job", "logs", id, o.ID) == numbered("run ", reruns+1)
	})
	return o
}

func numbered(prefix string, last int) (text string) {
	for i := 1; i < last; i++ {
		text += fmt.Sprintf("%s%d\n", prefix, i)
	}
	return text + fmt.Sprint(prefix, last)
}

func TestRestartedOpGetsANewContainerAndKeepsItsVolumeAndLog(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	run := b.start("run", b.file(counting("a").in("g").collecting(fields{"n": `\d+`}), counting("side").in("g", "a").sidecar()))
	run.await("side | run 1")
	id := b.latest().ID
	first, sidecar := b.awaitRun(id, 0, 0), b.awaitRun(id, 1, 0)

	b.must("job", "restart", id, "--op", "a")
	if second := b.awaitRun(id, 0, 1); second.PID == first.PID || b.job(id).Ops[1].PID != sidecar.PID {
		t.Error("the op, and only it, should have a new container")
	}
	b.must("job", "restart", id, "--group", "g")
	b.killServer()
	b.awaitRun(id, 1, 1)
	b.release(b.awaitRun(id, 0, 2))

	run.wait().exits(0).shows("a    | run 1\n", "a    | run 2\n", "a    | run 3\n", "side | run 2\n")
	equal(t, "results, which are the last run's", fmt.Sprint(b.result(id).OpStates[0].Results), "map[n:[3]]")
}

func TestStoppedOpHasNotFailedAndTheJobGoesOn(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.must("run", "-d", b.file(counting("server"), task("after", "true")))
	b.awaitRun(id, 0, 0)
	b.do("job", "stop", id, "--op", "after").exits(1).says("not in the group that is running")
	b.do("job", "stop", id, "--op", "nosuch").exits(1).says(`no op "nosuch"`)
	b.must("job", "stop", id, "--group", "server")
	b.do("job", "wait", id).exits(0)
	equal(t, "flow", b.result(id).statuses(), "success: server=stopped after=success")
	b.do("job", "restart", id, "--op", "after").exits(1).says("not running")
}

func TestMoveRunsAnotherGroupAndThenThoseThatHaveNotRun(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.must("run", "-d", b.file(counting("a"), counting("b"), counting("c"), task("d", "true")))
	b.awaitRun(id, 0, 0)
	b.do("job", "move", id, "a").exits(1).says("is the one that is running")
	b.must("job", "move", id, "c")
	b.awaitRun(id, 2, 0)
	b.must("job", "move", id, "a")
	b.release(b.awaitRun(id, 0, 1))
	b.do("job", "wait", id).exits(0)
	equal(t, "ops", b.job(id).states(), "a=succeeded b=skipped c=stopped d=succeeded")
}
