package network

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/test/testbed"
)

func TestKernelPassesFirewallsThatDropForwarding(t *testing.T) {
	const rejecting = `nft 'add table inet wall; add chain inet wall through { type filter hook forward priority 10; }; add rule inet wall through reject'`
	for name, wall := range map[string]struct{ raise, list, reload, lower string }{
		"iptables-nft": {
			raise: "iptables-nft -P FORWARD DROP; iptables-nft -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
			list:  "iptables-nft -S FORWARD", reload: "rules=$(iptables-nft-save); echo \"$rules\" | iptables-nft-restore", lower: "nft flush ruleset",
		},
		"iptables-legacy": {
			raise: "iptables-legacy -w -P FORWARD DROP",
			list:  "iptables-legacy -w -S FORWARD", reload: "true", lower: "iptables-legacy -w -P FORWARD ACCEPT",
		},
		"nftables": {raise: rejecting, list: "nft list table inet wall", reload: "nft flush ruleset; " + rejecting, lower: "nft flush ruleset"},
	} {
		for _, order := range []string{"before", "after"} {
			t.Run(name+" "+order+" Berth", func(t *testing.T) {
				_, site := newWorld(t)
				t.Cleanup(func() { run(t, wall.lower) })
				if order == "before" {
					run(t, wall.raise)
				}
				n := rootNode(t, "00000001")
				k := n.attach("job", 0)
				if order == "before" {
					k.reaches(site, "site")
					run(t, wall.reload)
				} else { // Docker's order: its rules, then its bridge
					run(t, wall.raise+"; ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0")
					defer run(t, "ip link del docker0")
				}
				k.eventuallyReaches(site)

				n.kill()
				n.start()
				if rules := run(t, wall.list); strings.Count(rules, "berth-00000001") != 2 {
					t.Errorf("want one tagged accept each way, got:\n%s", rules)
				}
				n.do(request{Do: "teardown"})
				if rules := run(t, wall.list); strings.Contains(rules, "berth") {
					t.Errorf("rules left after teardown:\n%s", rules)
				}
			})
		}
	}
}

func TestKernelInstancesAvoidRoutesAndEachOther(t *testing.T) {
	_, site := newWorld(t)
	greetOnHost(t)
	// Routes, one of them a VPN's in a table of its own, leave 10.127/16 free.
	run(t, "for net in 10.112.0.0/13 10.120.0.0/14 10.124.0.0/15 '10.126.3.4 table 52'; do ip route add $net dev "+testbed.InternetLink+"; done")
	a := rootNode(t, "0000000a").attach("job", 0)
	b := rootNode(t, "0000000b").attach("job", 0)
	if !netip.MustParsePrefix("10.127.0.0/16").Contains(a.Address) || !netip.MustParsePrefix("172.16.0.0/12").Contains(b.Address) {
		t.Errorf("addresses are %s and %s, want one in 10.127/16 and one in 172.16/12", a.Address, b.Address)
	}
	a.reaches(site, "site")
	b.reaches(site, "site")
	eventually(t, "the other instance's end on the host is refused", func() bool {
		return a.refusedAtOnce(b.gateway().Next())
	})
}

// Whether a packet was dropped shows without waiting: it is followed by one
// that takes the same path and is answered, and then counters are read.
func TestKernelNothingUnsolicitedComesIn(t *testing.T) {
	internet, _ := newWorld(t)
	greetOnHost(t)
	n := rootNode(t, "0000000a")
	k, other := n.attach("job", 0), rootNode(t, "0000000b").attach("job", 0)
	inHub := "nsenter --net=" + n.status().Text + " "
	run(t, inHub+`nft 'add table ip probe; add chain ip probe in { type filter hook prerouting priority -400; }; add rule ip probe in udp dport 9 counter'`)
	send := func() error {
		for _, to := range []netip.Addr{k.Address, k.gateway()} {
			conn, err := net.Dial("udp", netip.AddrPortFrom(to, 9).String())
			if err != nil {
				return err
			}
			_, _ = conn.Write([]byte("hello"))
			_ = conn.Close()
		}
		_, err := greeting(net.Dial("tcp", netip.AddrPortFrom(internet.Host, servicePort).String()))
		return err
	}
	must(t, internet.Do(func() error {
		if _, err := output("ip route add default via " + internet.Host.String()); err != nil {
			return err
		}
		return send()
	}))
	_ = within(other.Namespace, send) // ends in a refusal
	if got := run(t, inHub+"nft list table ip probe"); !strings.Contains(got, "packets 0 ") {
		t.Errorf("the outside or another instance reached the hub:\n%s", got)
	}
	must(t, send())
	eventually(t, "the probe sees the host's own packets", func() bool { return !strings.Contains(run(t, inHub+"nft list table ip probe"), "packets 0 ") })
}

func TestKernelSegmentsFitTheHostsRoute(t *testing.T) {
	_, site := newWorld(t)
	run(t, "ip link set "+testbed.InternetLink+" mtu 1300")
	k := rootNode(t, "00000001").attach("job", 0)
	conn, err := k.dial("tcp", netip.AddrPortFrom(site, servicePort), patience)
	must(t, err)
	defer conn.Close()
	file, err := conn.(*net.TCPConn).File()
	must(t, err)
	defer file.Close()
	size, err := unix.GetsockoptInt(int(file.Fd()), unix.IPPROTO_TCP, unix.TCP_MAXSEG)
	must(t, err)
	if size > 1260 || size < 1200 {
		t.Errorf("segment size = %d, want just under 1260", size)
	}
}
