package e2e

import (
	"bytes"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestMachineJoinsWithOneTokenAndThenNeedsNone(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	a := c.newAgent("one")
	a.do("agent").exits(1).says("berth node token")
	token := c.must("node", "token")
	a.do("agent", "--join", token[:len(token)-4]).exits(1).says("cut short")
	a.run("--join", token, "--name", "one", "--pool", "fast", "--label", "disk=ssd")
	c.do("node", "ls").exits(0).shows("one", "ready", "fast", "disk=ssd")
	a.do("agent").exits(1).says("already running")

	other := c.newAgent("two")
	other.do("agent", "--join", token, "--name", "two").exits(1).says("used up")
	other.do("agent", "--join", c.must("node", "token"), "--name", "one").exits(1).says("another machine is node one")
	other.do("agent", "--join", c.must("node", "token", "--pool", "slow"), "--pool", "fast").exits(1).says("for the pool slow")
	other.do("agent", "--join", c.must("node", "token", "--expires", "1ns")).exits(1).says("expired")
	withdrawn := c.must("node", "token", "--uses", "5")
	c.must("node", "token", "rm", withdrawn)
	other.do("agent", "--join", withdrawn).exits(1).says("withdrawn")

	type record struct{ Principal, From, Action, Subject, Verdict, Reason string }
	var joins []string
	for _, r := range slices.Backward(read[[]record](c.berth, "audit")) {
		if r.Action == "JoinNode" && net.ParseIP(r.From) != nil {
			joins = append(joins, strings.Join(strings.Fields(r.Verdict+" "+r.Principal+" "+r.Subject+" "+r.Reason), " "))
		}
	}
	equal(t, "the audit trail", slices.Compact(joins), []string{
		"allowed (join token) one", "unauthenticated the join token has been used up", "unauthenticated another machine is node one",
		"unauthenticated the join token is for the pool slow, not fast", "unauthenticated the join token has expired or been withdrawn",
	})

	c.must("node", "label", "one", "disk-", "rack=7")
	for _, flags := range [][]string{nil, {"--join", token}} {
		a.kill()
		c.awaitNodeState("one", "silent")
		a.run(flags...)
	}
	n := c.awaitNode("one", "it is back", func(n nodeInfo) bool { return n.State == "ready" })
	equal(t, "labels", n.Labels, map[string]string{"rack": "7"})
	a.do("agent", "--join", "").exits(1).says("--join is empty")
}

func TestSpentTokenSaysThatItChangesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	a, token := c.newAgent("one"), c.must("node", "token")
	a.run("--join", token, "--name", "one", "--pool", "fast", "--label", "disk=ssd")
	for wish, warns := range map[string]bool{"--pool=fast": false, "--label=disk=ssd": false, "--pool=slow": true, "--label=disk=hdd": true, "--label=rack=7": true} {
		a.kill()
		a.run("--join", token, wish)
		equal(t, "a warning about "+wish, strings.Contains(a.process.stderr.String(), "pool and labels stay as they are"), warns)
		n := read[nodeInfo](c.berth, "node", "get", "one")
		equal(t, "pool and labels", []any{n.Pool, n.Labels}, []any{"fast", map[string]string{"disk": "ssd"}})
	}
}

func TestServerThatDoesNotListenSaysHowTo(t *testing.T) {
	t.Parallel()
	newBerth(t).do("node", "token").exits(1).prints("").says("berth server --listen")
}

func TestTokenHasTheAdvertisedAddress(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{settings: "no-node: true\nlisten: " + gatewayAddress() + "\nadvertise: [berth.example, '192.0.2.1:443']", cold: true})
	b.do("node", "token").exits(0).says("berth.example:8443 or 192.0.2.1:443")
}

func TestRemovedNodeIsRevoked(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	a := c.join("one")
	identity := filepath.Join(a.home, "agent", "identity.json")
	kept, err := os.ReadFile(identity)
	check(t, err)
	twin := c.newAgent("twin")
	twin.write("home/agent/identity.json", string(kept))
	twin.process = twin.start("agent")
	twin.process.await("another agent is connected as node one")
	twin.process.signal(syscall.SIGTERM)
	twin.process.wait().exits(0)

	c.must("node", "rm", "one")
	a.process.wait().exits(1).says("has been removed")
	c.do("node", "get", "one").exits(1).says("berth node ls")
	a.run("--join", c.must("node", "token"), "--name", "one")
	twin.do("agent").exits(1).says("has been removed") // its name is back, and not its key
}

func TestCertificateIsRenewedWhileTheAgentRuns(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "node-certificate-life: 30s")
	a := c.join("one")
	certificate := func() []byte {
		var identity struct{ Certificate []byte }
		text, err := os.ReadFile(filepath.Join(a.home, "agent", "identity.json"))
		check(t, err)
		check(t, json.Unmarshal(text, &identity))
		return identity.Certificate
	}
	first := certificate()
	eventually(t, "the certificate is renewed", func() bool { return !bytes.Equal(certificate(), first) })
	c.killServer()
	c.awaitNodeState("one", "ready")
}

func TestOrdinaryUserJoins(t *testing.T) {
	user := newUser(t)
	c := newCluster(t, "")
	a := &agent{berth: newCLI(t, setup{user: user}), name: "one", cluster: c}
	a.node = filepath.Join(a.home, "agent", "node")
	t.Cleanup(a.close)
	a.env = append(a.env, "BERTH_JOIN_TOKEN="+c.must("node", "token"))
	a.run("--name", a.name)
	run := c.start(shell("id -u; " + gate + "; exit 3")...)
	run.await("0\n")
	o := c.awaitRunning(c.jobs()[0].ID, 0)
	a.kill()
	a.run()
	a.release(o)
	run.wait().exits(3).prints("0\n")
}
