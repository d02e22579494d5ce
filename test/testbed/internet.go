package testbed

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
)

// InternetLink names both ends of the link between the test and its Internet.
const InternetLink = "outside"

// Internet is a network namespace that stands in for the outside world. The
// test's default route leads to it. It has no route to any private range, so
// only traffic that was masqueraded gets an answer.
type Internet struct {
	// Address is the outside's own address, and Host is the test's as seen
	// from there.
	Address, Host netip.Addr
	namespace     *os.File
}

// NewInternet makes the outside, until the test ends. There is one at a time:
// parallel tests share one that their parent made.
func NewInternet(t testing.TB) *Internet {
	t.Helper()
	requireIsolation(t)
	n := &Internet{Address: netip.MustParseAddr("203.0.113.1"), Host: netip.MustParseAddr("203.0.113.2")}
	n.namespace = newNamespace(t)
	link := netlink.NewVeth(netlink.NewLinkAttrs())
	link.Name, link.PeerName = InternetLink, InternetLink
	link.Index = 1 << 20 // the kernel is slow to report carrier if both ends have one index
	link.PeerNamespace = netlink.NsFd(n.namespace.Fd())
	must(t, netlink.LinkAdd(link))
	t.Cleanup(func() { _ = netlink.LinkDel(link) })
	must(t, n.Do(func() error { return addAddress(InternetLink, n.Address, 24) }))
	must(t, addAddress(InternetLink, n.Host, 24))
	must(t, netlink.RouteAdd(&netlink.Route{LinkIndex: link.Index, Gw: n.Address.AsSlice()}))
	return n
}

func addAddress(name string, address netip.Addr, bits int) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	ipNet := &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(bits, address.BitLen())}
	if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet}); err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}

// Do runs f on a thread in the outside. Sockets that f makes stay there.
func (n *Internet) Do(f func() error) error { return inNamespace(n.namespace, f) }

// Listen listens for TCP in the outside until the test ends. The address, such
// as "198.51.100.7:80", may be any IPv4 one: the outside takes it as its own.
func (n *Internet) Listen(t testing.TB, address string) (l net.Listener) {
	t.Helper()
	at, err := netip.ParseAddrPort(address)
	must(t, err)
	must(t, n.Do(func() (err error) {
		if err = addAddress("lo", at.Addr(), 32); err == nil {
			l, err = net.Listen("tcp", address)
		}
		return err
	}))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// ServeDNS answers for the given lower-case names on port 53 of n.Address, and
// points /etc/resolv.conf there, until the test ends. No other name exists.
func (n *Internet) ServeDNS(t testing.TB, names map[string]netip.Addr) {
	t.Helper()
	address := netip.AddrPortFrom(n.Address, 53).String()
	var packets net.PacketConn
	must(t, n.Do(func() (err error) {
		packets, err = net.ListenPacket("udp", address)
		return err
	}))
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.RecursionAvailable = true
		q := query.Question[0]
		if a, ok := names[strings.ToLower(strings.TrimSuffix(q.Name, "."))]; !ok {
			reply.Rcode = dns.RcodeNameError
		} else if q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: a.AsSlice()}}
		}
		_ = w.WriteMsg(reply)
	})
	for _, server := range []*dns.Server{{PacketConn: packets}, {Listener: n.Listen(t, address)}} {
		started, ended := make(chan struct{}), make(chan error, 1)
		server.Handler, server.NotifyStartedFunc = handler, func() { close(started) }
		go func() { ended <- server.ActivateAndServe() }()
		select {
		case <-started:
			t.Cleanup(func() { _ = server.Shutdown() })
		case err := <-ended:
			t.Fatalf("serve DNS: %v", err)
		}
	}
	ReplaceFile(t, "/etc/resolv.conf", "nameserver "+n.Address.String()+"\n")
}
