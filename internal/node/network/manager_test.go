package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/test/testbed"
)

// openHere runs a Manager inside the test, where the race detector sees it.
func openHere(t testing.TB, dir string) *Manager {
	t.Helper()
	m, h, err := open(dir, "00000001")
	if h != nil {
		t.Cleanup(func() { _ = h.Stop() })
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Teardown(); err != nil {
			t.Error(err)
		}
	})
	return m
}

func attachHere(t *testing.T, m *Manager, network string, index int) *task {
	t.Helper()
	a, err := m.Attach(network, index, nil)
	must(t, err)
	return newTask(t, a, fmt.Sprint(network, "/", index))
}

// rewind makes the next attachment take the slot and group after the given ones.
func rewind(m *Manager, last cursor) {
	m.registry.mu.Lock()
	defer m.registry.mu.Unlock()
	m.registry.last = last
}

func TestKernelThousandTasksInOneNetwork(t *testing.T) {
	m := openHere(t, t.TempDir())
	attachments := make([]Attachment, 1000)
	var all errgroup.Group
	all.SetLimit(8)
	for i := range attachments {
		all.Go(func() (err error) {
			attachments[i], err = m.Attach("job", i, []string{fmt.Sprint("job-", i), "all"})
			return err
		})
	}
	err := all.Wait()
	for _, a := range attachments {
		defer a.Namespace.Close()
	}
	must(t, err)
	server := newTask(t, attachments[0], "server")
	for _, a := range attachments {
		(&task{a, t, a.Address.String()}).reaches(server.Address, "server")
	}
	if reply := server.query("udp", "all", dns.TypeA); !reply.Truncated || len(reply.Answer) == 0 {
		t.Errorf("over UDP: %d answers, truncated %v; want some, truncated", len(reply.Answer), reply.Truncated)
	}
	if got := len(server.query("tcp", "all", dns.TypeA).Answer); got != len(attachments) {
		t.Errorf("over TCP: %d answers, want %d", got, len(attachments))
	}
	must(t, m.Remove("job"))
	if links, err := m.hub.netlink.LinkList(); err != nil || len(links) > 20 {
		t.Errorf("the hub has %d links after Remove (error %v)", len(links), err)
	}
}

func TestKernelGroupsThatDifferInOneDigitAreApart(t *testing.T) {
	m := openHere(t, t.TempDir())
	var tasks []*task
	for _, g := range []group{0xabcd, 0xabc1, 0xab1d, 0xa1cd, 0x1bcd} {
		rewind(m, cursor{group: g - 1})
		tasks = append(tasks, attachHere(t, m, fmt.Sprint(g), 0))
	}
	for _, k := range tasks[1:] {
		k.isRefusedBy(tasks[0].Address)
	}
	attachHere(t, m, fmt.Sprint(0xabcd), 1).reaches(tasks[0].Address, tasks[0].name)
}

func listenUDP(t *testing.T, in func(func() error) error, a netip.Addr) (conn *net.UDPConn) {
	t.Helper()
	must(t, in(func() (err error) {
		conn, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(a, 4000)))
		return err
	}))
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func (k *task) do(f func() error) error { return within(k.Namespace, f) }

func say(t *testing.T, conn *net.UDPConn, to net.Addr, text string) {
	t.Helper()
	_, err := conn.WriteTo([]byte(text), to)
	must(t, err)
}

// hears checks the next datagram, and so that none came before it.
func hears(t *testing.T, conn *net.UDPConn, want string) net.Addr {
	t.Helper()
	buffer := make([]byte, 100)
	n, sender, err := conn.ReadFrom(buffer)
	must(t, err)
	if got := string(buffer[:n]); got != want {
		t.Errorf("received %q from %s, want %q", got, sender, want)
	}
	return sender
}

func TestKernelTaskCannotUseAnothersAddress(t *testing.T) {
	m := openHere(t, t.TempDir())
	a, b, c := attachHere(t, m, "job", 0), attachHere(t, m, "job", 1), attachHere(t, m, "job", 2)
	a.run("ip address add " + b.Address.String() + "/32 dev " + taskLink)
	receiver := listenUDP(t, c.do, c.Address)
	say(t, listenUDP(t, a.do, b.Address), receiver.LocalAddr(), "borrowed")
	say(t, listenUDP(t, a.do, a.Address), receiver.LocalAddr(), "own")
	hears(t, receiver, "own")
}

func TestKernelReusedAddressInheritsNoConnection(t *testing.T) {
	internet := testbed.NewInternet(t)
	m := openHere(t, t.TempDir())
	peer := listenUDP(t, internet.Do, internet.Address)
	first := attachHere(t, m, "first", 0)
	conn := listenUDP(t, first.do, first.Address)
	say(t, conn, peer.LocalAddr(), "hello")
	wayBack := hears(t, peer, "hello")
	say(t, peer, wayBack, "for the first")
	hears(t, conn, "for the first")

	must(t, m.Remove("first"))
	rewind(m, cursor{group: m.registry.position().group})
	second := attachHere(t, m, "second", 0)
	if second.Address != first.Address {
		t.Fatalf("address = %s, want %s again", second.Address, first.Address)
	}
	conn = listenUDP(t, second.do, second.Address)
	say(t, peer, wayBack, "for the first")
	say(t, conn, conn.LocalAddr(), "own")
	hears(t, conn, "own")
}

func TestKernelOpenSweepsWhatACrashLeftHalfDone(t *testing.T) {
	dir := t.TempDir()
	m := openHere(t, dir)
	kept, torn, gone := attachHere(t, m, "kept", 0), attachHere(t, m, "torn", 0), attachHere(t, m, "gone", 0)
	must(t, m.Close())
	if _, err := m.Attach("late", 0, nil); !errors.Is(err, ErrClosed) {
		t.Errorf("Attach after Close: %v, want ErrClosed", err)
	}
	s, _ := m.hub.subnet.slot(torn.Address)
	must(t, os.Truncate(m.records.path(s), 5))
	gone.run("ip link del " + taskLink)

	m = openHere(t, dir)
	if got := m.Networks(); !slices.Equal(got, []string{"kept"}) {
		t.Errorf("networks = %v, want only kept", got)
	}
	if links := torn.run("ip link"); strings.Contains(links, taskLink) {
		t.Errorf("a link without a record remains:\n%s", links)
	}
	if got, err := greeting(m.Dial(context.Background(), "kept", 0, servicePort)); got != kept.name {
		t.Errorf("Dial reached %q (error %v), want %q", got, err, kept.name)
	}
}

func TestKernelConcurrentChangesLeaveNothing(t *testing.T) {
	m := openHere(t, t.TempDir())
	var all errgroup.Group
	for i := range 48 {
		network, index := fmt.Sprint("job", i%2), i%3
		all.Go(func() error {
			a, err := m.Attach(network, index, []string{"name"})
			if err != nil {
				return err
			}
			if i%5 == 0 {
				defer a.Namespace.Close()
				return m.Remove(network)
			}
			_ = a.Namespace.Close() // the kernel now deletes the link too
			return m.Detach(network, index)
		})
	}
	must(t, all.Wait())
	if records, _ := os.ReadDir(m.records.dir); len(records) > 0 || len(m.Networks()) > 0 {
		t.Errorf("left: records %v, networks %v", records, m.Networks())
	}
}

func TestKernelIsolatedHasOnlyLoopback(t *testing.T) {
	namespace, err := Isolated()
	must(t, err)
	k := newTask(t, Attachment{Namespace: namespace}, "alone")
	k.reaches(netip.MustParseAddr("127.0.0.1"), "alone")
	if got := k.run("ip -oneline link show up; ip route"); strings.Contains(got, "\n") {
		t.Errorf("want only lo, got:\n%s", got)
	}
}

func BenchmarkAttach(b *testing.B) {
	m := openHere(b, b.TempDir())
	for i := 0; b.Loop(); i++ {
		a, err := m.Attach(fmt.Sprint("job", i%3000), i, []string{"name"})
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = a.Namespace.Close() })
	}
}
