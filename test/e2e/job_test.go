package e2e

import (
	"strings"
	"testing"
	"time"
)

func TestJobCommandsTakeAShortenedID(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.do("job", "ls", "-o", "json").exits(0).prints("[]\n")
	id := b.detach("echo before; "+gate+"; echo after; exit 3", "--name", "labelled")
	short := id[:5]
	running := b.awaitRunning(short, 0)
	b.do("job", "ls").exits(0).shows(id, "labelled", "running")
	b.do("job", "rm", short).exits(1).says("berth job stop", "--force")

	follow, wait := b.start("job", "logs", "-f", short), b.start("job", "wait", short)
	follow.await("before")
	b.release(running)
	follow.wait().exits(0).prints("before\nafter\n")
	wait.wait().exits(3)
	b.do("job", "get", short).exits(0).shows(id, "exited with code 3")
	b.do("job", "stop", short).exits(0).prints(id + "\n")
	equal(t, "a job stopped after its end", b.job(id).State, "failed")
	equal(t, "flow", b.result(short).OpStates[0].log("stdout"), "before\nafter\n")

	b.do("job", "rm", short).exits(0).prints(id + "\n")
	b.do("job", "get", id).exits(1).says("berth job ls")
	b.do("job", "wait", id).exits(125)
	b.must("job", "rm", "--force", b.detach("echo output; sleep 900"))
	equal(t, "jobs after rm", len(b.jobs()), 0)
	equal(t, "bytes of logs after rm", b.diskUse("server/blobs/logs"), 0)
}

func TestAmbiguousIDIsRefused(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{settings: "memory: 1G"})
	for seen := map[byte]string{}; ; {
		id := b.detach("true", "--memory", "2G")
		if other, ok := seen[id[0]]; ok {
			b.do("job", "stop", id[:1]).exits(1).says(id, other, "more of the id")
			return
		}
		seen[id[0]] = id
	}
}

func TestJobsThatDoNotFitWaitTheirTurn(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{settings: "memory: 256M"})
	first := b.awaitRunning(b.detach(gate, "--memory", "200M"), 0)
	second := b.start(shell("echo second; "+gate, "--memory", "200M")...)
	second.await("is queued: 1 node: it has too little memory (200 MiB asked, 56 free)")
	waiting := b.latest()
	equal(t, "flow while queued", b.result(waiting.ID).Status, "init")
	third := b.detach("true", "--memory", "100M")
	equal(t, "booked", b.status().Nodes[0].Booked.Memory, 200<<20)

	b.release(first)
	running := b.awaitRunning(waiting.ID, 0)
	equal(t, "the third job while the second runs", b.job(third).State, "queued")
	b.release(running)
	second.wait().exits(0).prints("second\n")
	b.do("job", "wait", third).exits(0)
}

func TestJobTooLargeForTheMachineSaysSoAndBlocksNoOther(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{settings: "memory: 1G"})
	id := b.detach("true", "--memory", "999G")
	contains(t, "reason", b.job(id).Reason, "no node is large enough", "999 GiB asked, 1 in all")
	b.sh("true").exits(0)
	b.must("job", "stop", id)
	b.do("job", "wait", id).exits(130)
	if text := b.result(id).statuses(); !strings.HasPrefix(text, "stopped:") {
		t.Errorf("flow of a job stopped in the queue = %q", text)
	}
}

func TestTimeInTheQueueDoesNotCountAsRunTime(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{settings: "memory: 100M"})
	first := b.awaitRunning(b.detach(gate), 0)
	id := b.detach("sleep 900", "--timeout", "1s")
	b.awaitJob(id, "it has been queued for longer than its limit", func(j jobInfo) bool {
		return j.State == "queued" && time.Since(j.CreatedAt) > time.Second
	})
	b.release(first)
	b.do("job", "wait", id).exits(124)
	if j := b.job(id); j.EndedAt.Sub(j.StartedAt) < time.Second {
		t.Errorf("the job was given only %s of its second", j.EndedAt.Sub(j.StartedAt))
	}
}
