package e2e

import (
	"errors"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var hostPorts atomic.Int32

// nextHostPort is below the ports that the kernel hands out, so nothing else has it.
func nextHostPort() string { return strconv.Itoa(21000 + int(hostPorts.Add(1))) }

// answering is a script that says a word to each caller of port 80.
func answering(word string) string { return "nc -ll -p 80 -e printf " + word }

func ask(address string) (string, error) {
	conn, err := net.DialTimeout("tcp", address, time.Minute)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	word, err := io.ReadAll(conn)
	return string(word), err
}

// awaitAnswer fails at once if anybody else answers.
func awaitAnswer(t *testing.T, address, want string) {
	t.Helper()
	eventually(t, address+" answers "+want, func() bool {
		word, _ := ask(address)
		if word != "" && word != want {
			t.Fatalf("%s answered %q, want only %q", address, word, want)
		}
		return word == want
	})
}

func wantClosed(t *testing.T, address string) {
	t.Helper()
	if word, err := ask(address); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("%s answered %q, %v; want it closed", address, word, err)
	}
}

// published returns the address of the first port of a job's first op.
func (b *berth) published(id string) string {
	b.t.Helper()
	type port struct{ Address string }
	return read[struct{ Ops []struct{ Published []port } }](b, "job", "get", id).Ops[0].Published[0].Address
}

func TestPublishedPortIsReusedAcrossKills(t *testing.T) {
	t.Parallel()
	b, port := newBerth(t), nextHostPort()
	address := "127.0.0.1:" + port
	id := b.detach(answering("w0"), "--publish", port+":80")
	for cycle := range 50 {
		awaitAnswer(t, address, "w"+strconv.Itoa(cycle))
		next := b.detach(answering("w"+strconv.Itoa(cycle+1)), "--publish", port+":80")
		equal(t, "state of the job whose port is taken", b.job(next).State, "queued")
		pid := b.awaitRunning(id, 0).PID
		if cycle%5 == 0 {
			b.killServer()
		}
		kill(t, pid)
		b.do("job", "wait", id).exits(137)
		id = next
	}
	awaitAnswer(t, address, "w50")
	b.must("job", "stop", "--kill", id)
	wantClosed(t, address)
}

func (b *berth) testPublishedPorts() {
	t, port := b.t, nextHostPort()
	address := "127.0.0.1:" + port
	held, err := net.Listen("tcp", address)
	check(t, err)
	b.sh("echo ran", "--publish", port+":80").exits(2).prints("").says("cannot publish port "+port, "another program")
	check(t, held.Close())
	b.sh("true", "--publish", "192.0.2.1:"+port+":80").exits(2).says("not an address of the node")

	id := b.must("run", "-d", b.file(task("web", answering("A")).in("g").with("expose", 80), task("other", gate).in("g")), "-p", address+":80")
	awaitAnswer(t, address, "A")
	wantClosed(t, "127.0.0.2:"+port)
	b.do("job", "get", id).shows(address + " on local, to port 80 of web")
	b.must("job", "restart", id, "--op", "web")
	b.awaitJob(id, "it runs anew", func(j jobInfo) bool { return j.Ops[0].Reruns == 1 && j.Ops[0].State == "running" })
	awaitAnswer(t, address, "A")

	// Something takes the port while no server runs.
	b.killServer()
	eventually(t, "the port is free", func() bool {
		held, err = net.Listen("tcp", address)
		return err == nil
	})
	warnings := func() int {
		return len(read[struct{ Ops []struct{ Warnings []string } }](b, "job", "get", id).Ops[0].Warnings)
	}
	eventually(t, "the op warns of its port", func() bool { return warnings() > 0 })
	before := warnings()
	b.do("job", "get", id).shows("cannot publish port " + port)
	check(t, held.Close())
	awaitAnswer(t, address, "A")
	eventually(t, "the warning is gone", func() bool { return warnings() < before })
	b.must("job", "stop", id, "--op", "web")
	b.awaitJob(id, "the op has stopped", func(j jobInfo) bool { return j.Ops[0].State == "stopped" })
	wantClosed(t, address)
}

func TestPublishedPorts(t *testing.T) {
	t.Parallel()
	newBerth(t).testPublishedPorts()
}

func TestPublishedPortsWithoutRoot(t *testing.T) {
	b := newBerthWith(t, setup{user: newUser(t)})
	b.testPublishedPorts()
	b.sh("true", "--publish", "81:80").exits(2).says("without root", "1024")
}

func TestPublishedPortNeedsTheNamespacesGrant(t *testing.T) {
	t.Parallel()
	o, port := newOffice(t), nextHostPort()
	editor := o.loggedIn(o.address)
	file := editor.fileWith(meta(fields{"publish": []string{port + ":80"}}), task("web", answering("A")))
	editor.do("run", "-d", file).exits(125).says("no grant for host port "+port, "--allow-publish")
	o.must("namespace", "set", "default", "--allow-publish", port)
	editor.sh("true", "--publish", nextHostPort()+":80").exits(125).says("no grant")
	editor.must("run", "-d", file)
	awaitAnswer(t, o.lan.Host.String()+":"+port, "A")
}
