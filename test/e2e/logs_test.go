package e2e

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// flood is a count whose seq prints 6.9 MB, against a bound of 1 MiB.
const flood = 1_000_000

func newBoundedBerth(t *testing.T) *berth { return newBerthWith(t, setup{settings: "log-limit: 1M"}) }

func TestContainerThatExitsAtOnceKeepsItsOutput(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		runtime, init string
		batches       int
	}{{"runc", "--no-init=false", 10}, {"runc", "--no-init", 2}, {"crun", "--no-init=false", 2}, {"crun", "--no-init", 4}} {
		t.Run(c.runtime+c.init, func(t *testing.T) { newBerthWith(t, setup{runtime: c.runtime}).testQuickExits(c.batches, c.init) })
	}
}

func (b *berth) testQuickExits(batches int, flag string) {
	t := b.t
	for batch := range batches {
		var runs []*process
		for i := range 20 {
			runs = append(runs, b.start(shell(fmt.Sprintf("printf %d; printf word >&2; exit 3", batch*20+i), "-d", flag)...))
		}
		for i, run := range runs {
			id := strings.TrimSpace(run.wait().exits(0).stdout)
			b.do("job", "wait", id).exits(3)
			equal(t, "stderr", b.do("job", "logs", id).exits(0).prints(fmt.Sprint(batch*20+i)).stderr, "word")
		}
	}
}

func TestLogIsBoundedOnDiskAndItsCutIsMarked(t *testing.T) {
	t.Parallel()
	b := newBoundedBerth(t)
	id := b.must("run", "-d", b.file(task("a", fmt.Sprintf("seq %d; %s", flood, gate))))
	running := b.awaitRunning(id, 0)
	b.awaitLog(id, fmt.Sprint(flood))
	const bound = 1<<20 + 64<<10
	if size := b.diskUse("node/allocations"); size > bound {
		t.Errorf("the running job takes %d bytes", size)
	}
	b.release(running)
	b.do("job", "wait", id).exits(0)
	b.settle()
	if size := b.diskUse("server/blobs/logs"); size == 0 || size > bound {
		t.Errorf("the stored log takes %d bytes", size)
	}
	log := b.do("job", "logs", id).exits(0).says("were cut here", "log-limit").stdout
	if !strings.HasPrefix(log, numbers(1000)) || !strings.HasSuffix(log, fmt.Sprintln(flood)) {
		t.Errorf("the log lacks its beginning or its end: %s", clip(log))
	}
	contains(t, "the flow state's own records", b.result(id).OpStates[0].log("nodeerr"), "cut")
}

func TestResultsCoverWhatWasCutFromTheLog(t *testing.T) {
	t.Parallel()
	b := newBoundedBerth(t)
	id := b.must("run", "-d", b.file(task("a", fmt.Sprint("seq ", flood)).collecting(fields{"middle": "^500000$"})))
	b.do("job", "wait", id).exits(0)
	a := b.result(id).OpStates[0]
	equal(t, "results", a.Results, fields{"middle": []any{"500000"}})
	equal(t, "the line is still in the log", strings.Contains(a.log("stdout"), "\n500000\n"), false)
}

func TestAttachedRunLosesNothingPastTheBound(t *testing.T) {
	t.Parallel()
	b := newBoundedBerth(t)
	want := numbers(flood)
	var runs []*process
	for range 5 {
		runs = append(runs, b.start(shell(fmt.Sprint("seq ", flood))...))
	}
	for _, run := range runs {
		equal(t, "stderr", run.wait().exits(0).prints(want).stderr, "")
	}
}

func TestSlowReaderOfAnAttachedRunLosesNothingOfLaterOps(t *testing.T) {
	t.Parallel()
	b := newBoundedBerth(t)
	run, stdout := b.startPiped("run", b.file(task("a", "seq 100000"), task("b", fmt.Sprint("seq ", flood)), task("c", "true")))
	eventually(t, "the job is accepted", func() bool { return len(b.jobs()) > 0 })
	b.awaitJob(b.latest().ID, "b has filled its log", func(j jobInfo) bool {
		// A log is full at eight segments. Their size depends on how the writes fell.
		segments, _ := filepath.Glob(filepath.Join(b.home, "node/allocations", j.ID+".1/logs/1/[0-9]*"))
		return j.Ops[1].ExitCode != nil || len(segments) >= 8
	})
	check(t, stdout.SetReadDeadline(time.Now().Add(patience)))
	got, err := io.ReadAll(stdout)
	check(t, err)
	o := run.wait().exits(0)
	o.stdout = strings.NewReplacer("a | ", "", "b | ", "").Replace(string(got))
	o.prints(numbers(100000) + numbers(flood))
}
