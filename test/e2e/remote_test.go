package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestPortsAreForwardedToTheLaptopWhenThereIsNoDomain(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	laptop := o.loggedIn(o.address)
	run := laptop.start(shell(sites("page", 8080), "--expose", "8080")...)
	run.await("main port 8080 is at 127.0.0.1:8080\n")
	awaitPage := func() {
		eventually(t, "the page is on the laptop's loopback", func() bool {
			return start(t, laptop.machine.Command("curl", "-s", "--noproxy", "*", "http://127.0.0.1:8080")).wait().stdout == "page8080"
		})
	}
	awaitPage()
	id := laptop.latest().ID
	laptop.do("job", "get", id).exits(0).says("berth job forward " + id + " main 8080")
	o.killServer()
	o.jobs() // which starts the next
	awaitPage()
	run.signal(os.Interrupt)
	run.wait().exits(130)

	o.configure(setup{settings: "listen: " + o.address + "\ndomain: jobs.example.test"})
	o.must("server", "stop")
	o.jobs()
	laptop.sh("true", "--expose", "8080").exits(0)
	run = laptop.start(shell(gate, "--expose", "8080")...)
	run.await(".jobs.example.test:8443\n")
}

func TestARunWhoseAnswerIsLostMakesOneJob(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	detour := o.newDetour()
	laptop := o.loggedIn(detour.address)
	detour.mute.Store(true)
	run := laptop.start(shell("echo once")...)
	eventually(t, "the server has the job", func() bool { return len(o.jobs()) > 0 })
	o.killServer()
	detour.mute.Store(false)
	o.jobs()
	run.wait().exits(0).prints("once\n")
	equal(t, "jobs", len(o.jobs()), 1)

	// Whoever gives up learns how to go on.
	detour.mute.Store(true)
	run = laptop.start(shell("echo twice")...)
	eventually(t, "the server has the job", func() bool { return len(o.jobs()) > 1 })
	o.killServer()
	run.await("waiting for a server")
	run.signal(os.Interrupt)
	run.wait().exits(125).says("may have accepted")
	key := run.awaitMatch(`--idempotency-key (\S+)`)
	detour.mute.Store(false)
	o.jobs()
	laptop.sh("echo twice", "--idempotency-key", key).exits(0).prints("twice\n")
	laptop.sh("echo thrice", "--idempotency-key", key).exits(125).says("a different request")
	equal(t, "jobs", len(o.jobs()), 2)
}

func TestFollowersRideOutASilentAddressAndARestart(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	first, second := o.newDetour(), o.newDetour()
	laptop := o.loggedIn(first.address, second.address)
	second.dead.Store(true)
	run := laptop.start(shell("echo 1; until [ -e /tmp/next ]; do sleep 0.05; done; echo 2; " + gate + "; echo 3; exit 7")...)
	run.await("1\n")
	id := o.latest().ID
	op := o.awaitRunning(id, 0)
	logs, wait, watch := laptop.start("job", "logs", "-f", id), laptop.start("job", "wait", id), laptop.start("job", "ls", "--watch")
	logs.await("1\n")
	watch.await("running")

	first.dead.Store(true)
	second.dead.Store(false)
	o.put(op, "/tmp/next", "")
	eventually(t, "both have the second line", func() bool { return run.stdout.String()+logs.stdout.String() == "1\n2\n1\n2\n" })

	o.killServer()
	o.release(op)
	run.await("waiting for a server")
	o.jobs()
	run.wait().exits(7).prints("1\n2\n3\n")
	logs.wait().exits(0).prints("1\n2\n3\n")
	wait.wait().exits(7)
	watch.await("failed")
}

func TestWatchOfAListHasWhatHappenedWhileItWasCutOff(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	detour := o.newDetour()
	laptop := o.loggedIn(detour.address)
	o.sh("true", "--name", "old").exits(0)
	o.sh("false", "--name", "bad").exits(1)
	bad, old := o.jobs()[0].ID, o.jobs()[1].ID
	laptop.do("job", "ls", "-q", "--state", "failed,stopped").exits(0).prints(bad + "\n")
	laptop.do("job", "ls", "-q", "--name", "old").exits(0).prints(old + "\n")
	laptop.do("job", "ls", "--state", "done").exits(1).says("queued, running, stopped, succeeded")
	watch := laptop.start("job", "ls", "--watch", "--state", "succeeded", "-o", "json")
	watch.await(old)

	detour.dead.Store(true)
	o.must("job", "rm", old, bad)
	o.killServer()
	o.sh("true", "--name", "new").exits(0)
	detour.dead.Store(false)
	watch.await(`"new"`)
	watch.signal(os.Interrupt)
	var got []string
	for line := range strings.Lines(watch.wait().exits(0).stdout) {
		change := decode[struct {
			Name, State string
			Deleted     bool
		}](t, line)
		got = append(got, fmt.Sprint(change))
	}
	equal(t, "the lines", got, []string{"{old succeeded false}", "{old succeeded true}", "{new succeeded false}"})
}
