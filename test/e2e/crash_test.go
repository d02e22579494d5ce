package e2e

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/test/testbed"
)

var seed = flag.Uint64("seed", 1, "chooses the moments at which the server is killed")

// chatter prints numbers until it is released, and keeps a file for each.
const chatter = "i=0; until [ -e /tmp/released ]; do echo $((++i)); touch /tmp/$i; sleep 0.02; done; echo $i >&2"

// testKilledServer has a task log, and another exit, while there is no server.
func (b *berth) testKilledServer() {
	t := b.t
	talker, ender := b.detach(chatter), b.must("run", "-d", b.file(task("a", gate+"; echo n=5; exit 7").collecting(fields{"n": `\d`}), task("b", "echo %%ops.a.results.n%%")))
	talking, ending := b.awaitRunning(talker, 0), b.awaitRunning(ender, 0)
	fresh := b.detach("echo once")
	b.killServer()
	b.release(ending)
	awaitExit(t, ending.PID)
	lines := func() int {
		files, _ := os.ReadDir(talking.path("/tmp"))
		return len(files)
	}
	before := lines()
	eventually(t, "the task has logged more", func() bool { return lines() > before+5 })

	b.do("job", "wait", ender).exits(7)
	b.do("job", "logs", ender).prints("a | n=5\nb | 5\n")
	b.do("job", "wait", fresh).exits(0)
	b.do("job", "logs", fresh).prints("once\n")
	equal(t, "pid after the restart", b.awaitRunning(talker, 0).PID, talking.PID)
	// A container that was just starting could not have mounted such a file.
	mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", talking.PID))
	check(t, err)
	equal(t, "the new server replaced a file that the container mounts", strings.Contains(string(mounts), "//deleted"), false)
	b.release(talking)
	log := b.do("job", "logs", "-f", talker).exits(0)
	last, err := strconv.Atoi(strings.TrimSpace(log.stderr))
	check(t, err)
	log.prints(numbers(last))
}

func TestTasksOutliveAKilledServer(t *testing.T) {
	t.Parallel()
	newBerth(t).testKilledServer()
}

func TestOneBadRecordDoesNotStopTheServer(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	node := filepath.Join(b.home, "node")
	sound, noJournal, noStatus := b.detach(gate), b.detach(gate), b.detach(gate)
	running := []opInfo{b.awaitRunning(sound, 0), b.awaitRunning(noJournal, 0), b.awaitRunning(noStatus, 0)}
	b.killServer()
	check(t, os.MkdirAll(filepath.Join(node, "allocations", "stray.1"), 0o700))
	for _, record := range []string{
		"allocations/" + noJournal + ".1/journal", "oci/containers/" + noStatus + ".1.0/status",
		"allocations/stray.1/journal", "network/attachments/ffff.json", "images/holds/stray.1",
	} {
		check(t, os.WriteFile(filepath.Join(node, record), []byte("\x00garbage\n"), 0o600))
	}
	b.do("job", "wait", noJournal).exits(125).says("record", "run it again")
	b.do("job", "wait", noStatus).exits(2).says("damaged")
	awaitExit(t, running[1].PID)
	awaitExit(t, running[2].PID)
	b.release(running[0])
	b.do("job", "wait", sound).exits(0)
}

func TestAttachedRunGoesOnAcrossARestart(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	run := b.start(shell("seq 1000; printf half; " + gate + "; echo way; exit 7")...)
	run.await("half")
	running := b.awaitRunning(b.latest().ID, 0)
	b.killServer()
	b.release(running)
	run.wait().exits(7).prints(numbers(1000) + "halfway\n")
}

func TestDeadlineHoldsWhileTheServerIsDead(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.detach("sleep 900", "--timeout", "10s")
	running := b.awaitRunning(id, 0)
	b.killServer()
	awaitExit(t, running.PID)
	b.do("server", "status").exits(1)
	b.do("job", "wait", id).exits(124)
}

func (b *berth) testKilledShim() {
	id := b.detach("echo kept; sleep 900")
	running := b.awaitRunning(id, 0)
	b.awaitLog(id, "kept")
	shim, err := strconv.Atoi(procStat(running.PID)[1])
	check(b.t, err)
	if command := b.processesWith("cmdline")[shim]; !strings.Contains(command, "berth-shim") {
		b.t.Fatalf("the task's parent is %d (%s), not a shim", shim, command)
	}
	kill(b.t, shim)
	b.do("job", "wait", id).exits(2).says("berth-shim", "run the job again")
	b.do("job", "logs", id).prints("kept\n")
	awaitExit(b.t, running.PID)
}

func TestKilledShimFailsItsOpAndLeavesNoContainer(t *testing.T) {
	t.Parallel()
	newBerth(t).testKilledShim()
}

// newTally counts the lines that are sent to an address in the outside. Unlike
// a log, it is beyond Berth's reach.
func newTally(t *testing.T) (command string, counts func() map[string]int) {
	listener := testbed.NewInternet(t).Listen(t, "198.51.100.7:9")
	var mu sync.Mutex
	seen := map[string]int{}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				line, _ := bufio.NewReader(conn).ReadString('\n')
				mu.Lock()
				defer mu.Unlock()
				seen[strings.TrimSpace(line)]++
				_, _ = io.WriteString(conn, "counted\n")
			}()
		}
	}()
	return "nc 198.51.100.7 9", func() map[string]int {
		mu.Lock()
		defer mu.Unlock()
		return seen
	}
}

func TestServerKilledAtRandomLosesNothingAndRunsNothingTwice(t *testing.T) {
	tally, counts := newTally(t)
	b := newBerthWith(t, setup{settings: "memory: 512M"}) // so that some jobs are queued
	random := rand.New(rand.NewPCG(*seed, 0))
	step := func(id, script string) op {
		return task(id, "echo $NOSANA_ID "+id+" | "+tally+"; "+script).mounting("v", "/v")
	}
	file := b.file(
		step("a", "seq 500; echo x >>/v/runs").collecting(fields{"last": "^500$"}),
		step("b", "sleep 0.2; cat /v/runs").in("g"),
		step("c", "echo %%ops.a.results.last%%; exit $CODE").in("g", "b"))
	codes := map[string]int{}
	for round := range 25 {
		for range 2 {
			code := random.IntN(100)
			codes[b.must("run", "-d", file, "-e", fmt.Sprint("CODE=", code))] = code
		}
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		b.killServer()
		if round%2 == 0 { // also while it starts and recovers
			server := b.start("server")
			time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
			server.signal(syscall.SIGKILL)
			server.wait()
		}
	}

	want := map[string]int{}
	for id, code := range codes {
		b.do("job", "wait", id).exits(code)
		for i, o := range b.result(id).OpStates {
			equal(t, "log of "+id+" "+o.OperationID, o.log("stdout"), "counted\n"+[]string{numbers(500), "x\n", "500\n"}[i])
			want[id+" "+o.OperationID] = 1
		}
	}
	equal(t, "runs of each op", counts(), want)
	equal(t, "jobs", len(b.jobs()), len(codes))
}
