package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// explanation is what `berth explain` and `berth run --dry-run` print.
type explanation struct {
	ID, State, Verdict, Reason, Advice, Node, Pool string
	CanEverFit                                     *bool `json:"can_ever_fit"`
	Booked                                         resources
	Groups                                         []struct {
		Kind  string
		Nodes []string
	}
}

func (b *berth) dryRun(code int, flags ...string) explanation {
	b.t.Helper()
	return decode[explanation](b.t, b.sh("true", append(flags, "--dry-run", "-o", "json")...).exits(code).stdout)
}

// ranOn runs a script to its end, and returns its node.
func (b *berth) ranOn(script string, flags ...string) string {
	b.t.Helper()
	id := b.detach(script, flags...)
	b.do("job", "wait", id).exits(0)
	b.settle()
	return b.job(id).Node
}

func TestClusterPlacesJobsAndSaysWhyTheyWait(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	early := c.start(shell("echo first")...)
	early.await("the cluster has no node yet; add one with `berth node token`")
	for _, name := range []string{"a", "b", "c"} {
		c.join(name, "--memory", "8G", "--cpu", "8", "--label", "name="+name)
	}
	early.wait().exits(0).prints("first\n")
	equal(t, "by selector", c.ranOn("true", "--selector", "name=b"), "b")
	equal(t, "by the file's node", c.job(c.must("run", "-d", c.fileWith(meta(fields{"node": "c", "priority": 3}), task("a", "true")))).Node, "c")
	c.sh("true", "--node", "z").exits(125).says(`no node "z"`, "berth node ls")
	c.sh("true", "--mount", "/etc:/mnt").exits(125).says("--no-node", "--copy")

	c.must("node", "drain", "c")
	running := []string{c.detach(gate, "--memory", "2560M"), c.detach(gate, "--memory", "3G")}
	const why = "3 nodes: 2 have too little memory (8 GiB asked, 5.5 free at most), 1 is draining"
	jobs, foretold := len(c.jobs()), c.dryRun(0, "--memory", "8G")
	equal(t, "dry run", fmt.Sprintln(foretold.Verdict, foretold.Reason, *foretold.CanEverFit, foretold.Groups), "waits "+why+" true [{memory [a b]} {draining [c]}]\n")
	c.sh("true", "--memory", "8G", "--no-queue").exits(125).says(why, "--no-queue")
	equal(t, "dry run with --no-queue", c.dryRun(125, "--memory", "8G", "--no-queue").Verdict, "refused")
	c.sh("true", "--memory", "9G", "--dry-run").exits(0).shows("would wait", "never", "no node is large enough")
	equal(t, "jobs after dry runs and a refusal", len(c.jobs()), jobs)

	large := c.detach("true", "--memory", "8G")
	c.do("explain", large[:5]).exits(0).shows(large+" is queued", why, "yes")
	contains(t, "job get", c.job(large).Reason, why)
	contains(t, "job ls", c.latest().Reason, why)
	c.sh("echo small", "--no-queue").exits(0).prints("small\n")
	c.must("node", "uncordon", "c")
	c.do("job", "wait", large).exits(0)
	equal(t, "the large job", read[explanation](c.berth, "explain", large).Node, "c")
	c.must(append([]string{"job", "rm", "--force"}, running...)...)

	c.settle()
	c.must("pool", "set", "--strategy", "pack", "--default-memory", "1G")
	packed := c.job(c.detach(gate)).Node
	next := c.dryRun(0)
	equal(t, "the next job of a pool that packs", fmt.Sprintln(next.Verdict, next.Node, next.Booked.Memory), fmt.Sprintln("starts", packed, 1<<30))
}

func TestVolumeHasOneHomeInTheCluster(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	c.join("a")
	c.do("pool", "set", "storage").exits(0).prints("storage\n")
	first := c.detach("echo kept >/d/f", "--volume", "data:/d", "--pool", "storage")
	contains(t, "reason", c.job(first).Reason, "--pool storage")
	b := c.join("b", "--pool", "storage")
	c.do("job", "wait", first).exits(0)
	c.sh("cat /d/f", "--volume", "data:/d").exits(0).prints("kept\n")
	c.must("volume", "create", "other")
	c.do("volume", "create", "other", "--node", "b").exits(1).says("on node a already")
	c.sh("true", "--volume", "data:/d", "--volume", "other:/o").exits(125).says("data is on node b", "other is on node a")
	type volume struct{ Name, Node, Problem string }
	equal(t, "volumes", read[[]volume](c.berth, "volume", "ls"), []volume{{"data", "b", ""}, {"other", "a", ""}})

	c.settle()
	b.process.signal(syscall.SIGTERM)
	b.process.wait().exits(0)
	c.awaitNodeState("b", "silent")
	c.killServer()
	waiting := c.detach("ls /d", "--volume", "data:/d")
	contains(t, "reason", c.job(waiting).Reason, "node b, which keeps the volume data, is silent")
	equal(t, "volume", read[volume](c.berth, "volume", "get", "data"), volume{"data", "b", "its node is silent"})
	c.do("volume", "rm", "data").exits(1).says("silent", "--force")

	c.must("node", "rm", "b")
	e := read[explanation](c.berth, "explain", waiting)
	contains(t, "explanation", fmt.Sprintln(e.Verdict, *e.CanEverFit, e.Reason, e.Advice), "stuck false", "has been removed", "berth volume rm data")
	c.sh("true", "--volume", "data:/d").exits(125).says("has been removed")
	c.awaitNodeState("a", "ready")
	c.must("volume", "rm", "data", "other")
	c.sh("ls /d", "--volume", "data:/d").exits(0).prints("")
}

func TestPriorityOrdersTheQueueAcrossARestart(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{settings: "memory: 256M"})
	first := b.awaitRunning(b.detach(gate, "--memory", "200M"), 0)
	for _, priority := range []string{"-1", "0", "7"} {
		b.detach("true", "--memory", "200M", "--priority", priority, "--name", "p"+priority)
	}
	b.sh("true", "--priority", "101").exits(125).says("--priority", "-100 to 100")
	b.killServer()
	b.release(first)
	for _, j := range b.jobs() {
		b.do("job", "wait", j.ID).exits(0)
	}
	var order []string
	for _, j := range slices.SortedFunc(slices.Values(b.jobs()), func(a, b jobInfo) int { return a.StartedAt.Compare(b.StartedAt) })[1:] {
		order = append(order, j.Name)
	}
	equal(t, "order", strings.Join(order, " "), "p7 p0 p-1")
}

func TestExplainSaysWhyAJobFailed(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	for _, c := range []struct {
		id    string
		shows []string
	}{
		{b.detach("exit 3"), []string{"has failed", "3", "berth job logs"}},
		{b.detach("tail /dev/zero", "--memory", "16M"), []string{"has failed", "more --memory"}},
		{b.detach("sleep 900", "--timeout", "100ms"), []string{"has timed out", "longer --timeout"}},
		{b.detach("true", "--selector", "no=such", "--queue-timeout", "1ms"), []string{"not labelled no=such", "longer --queue-timeout"}},
	} {
		b.do("job", "wait", c.id)
		b.do("explain", c.id).exits(0).shows(c.shows...)
	}
	b.do("explain", "nosuchjob").exits(1).says("no job")
}

func TestQuotaRefusesWhatCanNeverFitAndQueuesTheRest(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.must("quota", "set", "--memory", "256M")
	first := b.awaitRunning(b.detach(gate, "--memory", "200M"), 0)
	b.sh("true", "--memory", "300M").exits(125).says("quota of namespace default is too small", "300 MiB of memory asked, 256 MiB in all")
	b.sh("true", "--memory", "100M", "--no-queue").exits(125).says("56 MiB left of 256 MiB")
	if e := b.dryRun(125, "--memory", "300M"); *e.CanEverFit {
		t.Errorf("a job that is larger than its quota: %+v", e)
	}
	equal(t, "jobs", len(b.jobs()), 1)
	b.killServer()
	equal(t, "refusals", len(read[[]struct{}](b, "quota", "events")), 2)

	second, third := b.detach(gate, "--memory", "100M"), b.detach("true", "--memory", "200M")
	b.do("explain", second).exits(0).shows("quota of namespace default has too little left", "berth quota set")
	b.release(first)
	b.awaitRunning(second, 0)
	equal(t, "the third job", b.job(third).State, "queued")
	b.must("quota", "unset")
	b.do("job", "wait", third).exits(0)
}
