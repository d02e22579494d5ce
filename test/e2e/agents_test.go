package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/test/testbed"
)

// A cluster is a server with no node of its own, on a LAN where agents can join it.
type cluster struct {
	*berth
	lan     *testbed.LAN
	address string
}

// newCluster takes more lines for the server's settings.
func newCluster(t *testing.T, settings string) *cluster {
	t.Helper()
	c := &cluster{lan: testbed.NewLAN(t)}
	c.address = c.lan.Host.String() + ":8443"
	c.berth = newBerthWith(t, setup{settings: "no-node: true\nlisten: " + c.address + "\n" + settings})
	return c
}

// An agent is an installation on a machine of its own.
type agent struct {
	*berth
	name    string
	cluster *cluster
	process *process
}

// newAgent returns a machine that has not joined. When the test ends, it checks
// what the agent leaves behind.
func (c *cluster) newAgent(name string) *agent {
	c.t.Helper()
	machine := c.lan.Machine(c.t)
	a := &agent{berth: newCLI(c.t, setup{}), name: name, cluster: c}
	a.machine, a.node = machine, filepath.Join(a.home, "agent", "node")
	c.t.Cleanup(a.close)
	return a
}

// join returns a node that is ready. The flags are `berth agent`'s.
func (c *cluster) join(name string, flags ...string) *agent {
	c.t.Helper()
	a := c.newAgent(name)
	a.run(append(flags, "--join", c.must("node", "token"), "--name", name)...)
	return a
}

// run starts the agent, and returns once it is connected.
func (a *agent) run(flags ...string) {
	a.t.Helper()
	cmd := a.command(append([]string{"agent"}, flags...)...)
	a.process = &process{t: a.t, cmd: cmd, done: make(chan struct{})}
	a.process.begin() // not start, whose clean-up would come before close
	a.process.await("msg=connected")
}

func (a *agent) running() bool {
	if a.process == nil {
		return false
	}
	select {
	case <-a.process.done:
		return false
	default:
		return true
	}
}

func (a *agent) kill() {
	a.t.Helper()
	a.process.signal(syscall.SIGKILL)
	a.process.wait()
}

// close ends the cluster's jobs and then the agent, and checks what each leaves behind.
func (a *agent) close() {
	t := a.t
	defer func() {
		if a.process == nil {
			return
		}
		_ = a.process.cmd.Process.Kill()
		for pid := range a.processesWith("cmdline", "mountinfo") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		log := a.process.stderr.String()
		if strings.Contains(log, "level=ERROR") || strings.Contains(log, "\ngoroutine ") {
			t.Errorf("agent %s logged an error", a.name)
		}
		if t.Failed() {
			t.Logf("agent %s:\n%s", a.name, clip(log))
		}
	}()
	if a.running() {
		a.process.signal(syscall.SIGCONT)
		a.cluster.stopJobs()
		a.cluster.awaitNode(a.name, "it is empty", func(n nodeInfo) bool { return len(n.Jobs) == 0 })
		if left := a.taskTraces(); len(left) > 0 {
			t.Errorf("ended jobs left behind on %s:\n%s", a.name, strings.Join(left, "\n"))
		}
		a.process.signal(syscall.SIGTERM)
		a.process.wait().exits(0)
	}
	if _, err := os.Stat(a.node); err != nil {
		return
	}
	if left := a.nodeTraces(); len(left) > 0 {
		t.Errorf("the stopped agent %s left behind:\n%s", a.name, strings.Join(left, "\n"))
	}
}

// nodeInfo is what `berth node get` prints.
type nodeInfo struct {
	ID, State, Duty, Pool string
	Labels                map[string]string
	Capacity, Booked      resources
	Jobs                  []string
}

func (b *berth) awaitNode(name, what string, holds func(nodeInfo) bool) (n nodeInfo) {
	b.t.Helper()
	eventually(b.t, fmt.Sprintf("node %s: %s", name, what), func() bool {
		n = read[nodeInfo](b, "node", "get", name)
		return holds(n)
	})
	return n
}

func (b *berth) awaitNodeState(name, state string) {
	b.t.Helper()
	b.awaitNode(name, "it is "+state, func(n nodeInfo) bool { return n.State == state })
}
