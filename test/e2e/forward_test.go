package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// Each test here has local ports of its own, below those that the kernel hands out.

// awaitMatch returns the first group of what a process prints.
func (p *process) awaitMatch(pattern string) (group string) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%q prints %s", p.cmd.Args[1:], pattern), func() bool {
		match := regexp.MustCompile(pattern).FindStringSubmatch(p.stdout.String() + p.stderr.String())
		if match != nil {
			group = match[1]
		}
		return match != nil
	})
	return group
}

func dialTCP(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	check(t, err)
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func awaitPage(t *testing.T, address, want string) {
	t.Helper()
	var page []byte
	eventually(t, address+" answers", func() bool {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address)
		if err == nil {
			defer response.Body.Close()
			page, err = io.ReadAll(response.Body)
		}
		return err == nil
	})
	contains(t, "the page at "+address, string(page), want)
}

func TestRunForwardsPortsToLoopbackWhenThereIsNoListener(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	held, err := net.Listen("tcp", "127.0.0.1:21080")
	check(t, err)
	defer held.Close()
	run := b.start("run", b.file(
		task("a", sites("a", 21000, 21001, 21080)).with("expose", []any{"21000-21001", 21080}),
		task("b", sites("b", 21000)).with("expose", 21000).in("later"),
		task("secret", gate).with("expose", 21002).with("private", true).in("later"),
	))
	run.await("a ports 21000-21001 are at 127.0.0.1:21000-21001\n")
	awaitPage(t, "127.0.0.1:21000", "a21000")
	awaitPage(t, "127.0.0.1:21001", "a21001")
	awaitPage(t, run.awaitMatch(`a port 21080 is at (\S+)\n`), "a21080")
	id := b.latest().ID
	b.do("job", "get", id).exits(0).shows("no --listen", "berth job forward")

	b.killServer()
	awaitPage(t, "127.0.0.1:21000", "a21000")

	b.release(b.job(id).Ops[0])
	awaitPage(t, run.awaitMatch(`b port 21000 is at (\S+)\n`), "b21000")
	run.await("berth job forward " + id + " secret 21002")
	for _, closed := range []string{"127.0.0.1:21001", "127.0.0.1:21002", "127.0.0.2:21000"} {
		if _, err := net.Dial("tcp", closed); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("dialling %s: %v, want it refused", closed, err)
		}
	}
	b.release(b.awaitRunning(id, 1))
	b.release(b.awaitRunning(id, 2))
	run.wait().exits(0)
}

func TestForwardCarriesRawTCPAndEachDirectionEndsAlone(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.detach(gate)
	o := b.awaitRunning(id, 0)
	server := b.listenInside(o, 22000)
	forward := b.start("job", "forward", id[:8], "22000", "22001:22000")
	forward.await("127.0.0.1:22000\n127.0.0.1:22001\n")
	sockets := func() int {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", forward.cmd.Process.Pid))
		check(t, err)
		return len(entries)
	}
	connect := func(address string) (here, there *net.TCPConn) {
		here = dialTCP(t, address)
		accepted, err := server.Accept()
		check(t, err)
		check(t, accepted.SetDeadline(time.Now().Add(patience)))
		t.Cleanup(func() { _ = accepted.Close() })
		return here, accepted.(*net.TCPConn)
	}
	data := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	carry := func(from, to *net.TCPConn) {
		t.Helper()
		var sending errgroup.Group
		sending.Go(func() error {
			_, err := from.Write(data)
			return errors.Join(err, from.CloseWrite())
		})
		got, err := io.ReadAll(to)
		if err := errors.Join(err, sending.Wait()); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("%d of %d bytes arrived, with error %v", len(got), len(data), err)
		}
	}

	// A connection that nobody reads holds up no other.
	_, stalled := connect("127.0.0.1:22000")
	go func() { _, _ = io.Copy(stalled, rand.NewChaCha8([32]byte{})) }()
	before := sockets()
	here, there := connect("127.0.0.1:22000")
	carry(here, there)
	carry(there, here)
	here, there = connect("127.0.0.1:22001")
	carry(there, here)
	carry(here, there)
	eventually(t, "ended connections are closed", func() bool { return sockets() <= before })

	here, there = connect("127.0.0.1:22000")
	_, err := io.WriteString(there, "half")
	check(t, err)
	expectBytes(t, here, "half")
	check(t, errors.Join(there.SetLinger(0), there.Close()))
	if _, err := io.ReadAll(here); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a connection that the op has reset ends with error %v", err)
	}

	b.release(o)
	forward.wait().exits(0).says("has ended")
}

func TestForwardExplainsWhatItCannotDo(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.must("run", "-d", b.file(task("80", sites("page", 23000)).in("g"), task("db", gate).in("g")))
	b.awaitRunning(id, 0)
	b.awaitRunning(id, 1)
	held, err := net.Listen("tcp", "127.0.0.1:23001")
	check(t, err)
	defer held.Close()
	for args, want := range map[string]string{
		"23000":       "say which op's port 23000 is meant",
		"web 23000":   `has no op "web"`,
		"db":          `"db" is not PORT or LOCAL:PORT`,
		"db 70000":    `"70000" is not PORT or LOCAL:PORT`,
		"db 23001:80": "address already in use; give another local port",
	} {
		b.do(append([]string{"job", "forward", id}, strings.Fields(args)...)...).exits(1).prints("").says(want)
	}

	forward := b.start("job", "forward", id, "80", "0:23000", "23002")
	awaitPage(t, forward.awaitMatch(`^(127\S+)\n`), "page23000")
	if conn, err := net.Dial("tcp", "127.0.0.1:23002"); err == nil { // it may be reset at once
		defer conn.Close()
	}
	forward.await("nothing listens on port 23002 of op 80")
	forward.signal(syscall.SIGINT)
	forward.wait().exits(0)
	equal(t, "the job after Ctrl-C", b.job(id).State, "running")

	b.must("job", "stop", "--kill", id)
	b.do("job", "forward", id, "db", "80").exits(1).says("has ended")
}
