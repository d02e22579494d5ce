package network

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

const (
	servicePort = 80
	// patience only keeps a broken test from hanging.
	patience = 20 * time.Second
)

// task stands in for a container. It greets whoever connects to servicePort.
type task struct {
	Attachment
	t    *testing.T
	name string
}

func newTask(t *testing.T, a Attachment, name string) *task {
	t.Helper()
	t.Cleanup(func() { _ = a.Namespace.Close() })
	var l net.Listener
	must(t, within(a.Namespace, func() (err error) {
		l, err = net.ListenTCP("tcp", &net.TCPAddr{Port: servicePort})
		return err
	}))
	greet(t, l, name)
	return &task{a, t, name}
}

func greet(t *testing.T, l net.Listener, text string) {
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, text)
			_ = conn.Close()
		}
	}()
}

func greeting(conn net.Conn, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	text, err := io.ReadAll(conn)
	return string(text), err
}

func (k *task) gateway() netip.Addr {
	return subnet{netip.PrefixFrom(k.Address, subnetBits)}.gateway()
}

func (k *task) dial(transport string, to netip.AddrPort, timeout time.Duration) (conn net.Conn, err error) {
	err = within(k.Namespace, func() (err error) {
		conn, err = net.DialTimeout(transport, to.String(), timeout)
		return err
	})
	return conn, err
}

func (k *task) fetch(a netip.Addr, timeout time.Duration) (string, error) {
	return greeting(k.dial("tcp", netip.AddrPortFrom(a, servicePort), timeout))
}

func (k *task) reaches(a netip.Addr, want string) {
	k.t.Helper()
	if got, err := k.fetch(a, patience); got != want {
		k.t.Errorf("%s fetched %q from %s (error %v), want %q", k.name, got, a, err, want)
	}
}

func (k *task) isRefusedBy(a netip.Addr) {
	k.t.Helper()
	if got, err := k.fetch(a, patience); !errors.Is(err, unix.ECONNREFUSED) {
		k.t.Errorf("%s fetched %q from %s (error %v), want a refusal", k.name, got, a, err)
	}
}

// refusedAtOnce is one short attempt, for use with eventually.
func (k *task) refusedAtOnce(a netip.Addr) bool {
	_, err := k.fetch(a, 100*time.Millisecond)
	return errors.Is(err, unix.ECONNREFUSED)
}

// eventuallyReaches makes short attempts, since what is dropped gets no answer.
func (k *task) eventuallyReaches(a netip.Addr) {
	k.t.Helper()
	eventually(k.t, k.name+" reaches "+a.String(), func() bool {
		_, err := k.fetch(a, 100*time.Millisecond)
		return err == nil
	})
}

func (k *task) query(transport, name string, kind uint16) *dns.Msg {
	k.t.Helper()
	conn, err := k.dial(transport, netip.AddrPortFrom(k.gateway(), dnsPort), patience)
	must(k.t, err)
	defer conn.Close()
	client := dns.Client{Timeout: patience}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind), &dns.Conn{Conn: conn})
	must(k.t, err)
	return reply
}

// resolves checks the code and the records' data, over both transports.
func (k *task) resolves(name string, kind uint16, code int, want ...string) {
	k.t.Helper()
	slices.Sort(want)
	for _, transport := range []string{"udp", "tcp"} {
		reply := k.query(transport, name, kind)
		var got []string
		for _, record := range reply.Answer {
			got = append(got, dns.Field(record, 1))
		}
		if slices.Sort(got); reply.Rcode != code || !slices.Equal(got, want) {
			k.t.Errorf("%s asked for %s %s over %s: got %s %v, want %s %v", k.name, dns.TypeToString[kind], name, transport,
				dns.RcodeToString[reply.Rcode], got, dns.RcodeToString[code], want)
		}
	}
}

// run runs a program in the task's network namespace.
func (k *task) run(line string) (out string) {
	k.t.Helper()
	must(k.t, within(k.Namespace, func() (err error) {
		out, err = output(line)
		return err
	}))
	return out
}

// run runs a program in the test's own namespace, which plays the host.
func run(t *testing.T, line string) string {
	t.Helper()
	out, err := output(line)
	must(t, err)
	return out
}

func output(line string) (string, error) {
	out, err := exec.Command("sh", "-ec", line).CombinedOutput()
	if err != nil {
		err = errors.Join(errors.New(line), err, errors.New(string(out)))
	}
	return strings.TrimSpace(string(out)), err
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
