package testbed

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/node/nsthread"
)

// A LAN joins the test and its Machines. Parallel tests may each have one.
type LAN struct {
	// Host is the test's own address on it.
	Host   netip.Addr
	bridge *netlink.Bridge

	mu   sync.Mutex // guards last
	last netip.Addr
}

// NewLAN makes a network, until the test ends.
func NewLAN(t testing.TB) *LAN {
	t.Helper()
	requireIsolation(t)
	for n := range 256 {
		// Whoever makes the bridge has its number.
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
		bridge.Name, bridge.HardwareAddr = fmt.Sprint("lan", n), []byte{2, 0, 198, 18, byte(n), 1}
		err := netlink.LinkAdd(bridge)
		if os.IsExist(err) {
			continue
		}
		must(t, err)
		t.Cleanup(func() { _ = netlink.LinkDel(bridge) })
		host := netip.AddrFrom4([4]byte{198, 18, byte(n), 1})
		must(t, addAddress(bridge.Name, host, 24))
		return &LAN{Host: host, bridge: bridge, last: host}
	}
	t.Fatal("there are too many LANs at once")
	return nil
}

// A Machine is a network namespace on a LAN.
type Machine struct {
	Address   netip.Addr
	namespace *os.File
}

// Machine adds one, until the test ends.
func (l *LAN) Machine(t testing.TB) *Machine {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last = l.last.Next()
	m := &Machine{Address: l.last, namespace: newNamespace(t)}
	link := netlink.NewVeth(netlink.NewLinkAttrs())
	link.Name, link.PeerName = fmt.Sprintf("%s-%d", l.bridge.Name, m.Address.As4()[3]), "eth0"
	link.MasterIndex, link.PeerNamespace = l.bridge.Index, netlink.NsFd(m.namespace.Fd())
	must(t, netlink.LinkAdd(link))
	t.Cleanup(func() { _ = netlink.LinkDel(link) })
	must(t, netlink.LinkSetUp(link))
	must(t, inNamespace(m.namespace, func() error {
		if err := addAddress(link.PeerName, m.Address, 24); err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{Gw: l.Host.AsSlice()})
	}))
	return m
}

// Command runs a program on the machine. The process is the program's own.
func (m *Machine) Command(name string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), m.namespace.Fd()), name}, args...)...)
}

// Partition drops, without a word, all that the machine sends or is sent over the
// LAN, until heal is called.
func (m *Machine) Partition(t testing.TB) (heal func()) {
	t.Helper()
	nft := func(script string) {
		t.Helper()
		cmd := m.Command("nft", "-f", "-")
		cmd.Stdin, cmd.Env = strings.NewReader(script), append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("nft: %v\n%s", err, out)
		}
	}
	nft(`table inet partition {
		chain in { type filter hook input priority -10; iifname "eth0" drop; }
		chain out { type filter hook output priority -10; oifname "eth0" drop; }
	}`)
	return sync.OnceFunc(func() { nft("delete table inet partition") })
}

// newNamespace returns a network namespace with its loopback up, until the test ends.
func newNamespace(t testing.TB) (namespace *os.File) {
	t.Helper()
	must(t, nsthread.Do(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		if namespace, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return err
		}
		return raiseLoopback()
	}))
	t.Cleanup(func() { _ = namespace.Close() })
	return namespace
}

func inNamespace(namespace *os.File, f func() error) error {
	return nsthread.Do(func() error {
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}
