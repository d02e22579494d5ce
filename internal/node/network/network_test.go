package network

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/test/testbed"
)

// newWorld makes an outside with DNS and a web site, example.test.
func newWorld(t *testing.T) (internet *testbed.Internet, site netip.Addr) {
	internet, site = testbed.NewInternet(t), netip.MustParseAddr("198.51.100.7")
	greet(t, internet.Listen(t, "198.51.100.7:80"), "site")
	internet.ServeDNS(t, map[string]netip.Addr{"example.test": site})
	return internet, site
}

func greetOnHost(t *testing.T) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{Port: servicePort})
	must(t, err)
	greet(t, l, "host")
}

// hostState is all that an instance may touch and must put back.
func hostState(t *testing.T) string {
	return run(t, "ls /proc/sys/net/ipv4/conf; ip -4 route show table all | sed 's/ linkdown//'; nft --stateless list ruleset 2>/dev/null; iptables-legacy -S")
}

func TestKernelEveryUplinkBehavesAlike(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *node{
		"root":        func(t *testing.T) *node { return rootNode(t, "00000001") },
		"pasta":       func(t *testing.T) *node { return userNode(t, "pasta") },
		"slirp4netns": func(t *testing.T) *node { return userNode(t, "slirp4netns") },
	} {
		t.Run(name, func(t *testing.T) {
			internet, site := newWorld(t)
			before := hostState(t)
			n := start(t)
			n.do(request{Do: "status"})
			for _, f := range n.do(request{Do: "check"}).Findings {
				if f.Level != model.FindingOK {
					t.Errorf("finding on a sound machine: %+v", f)
				}
			}
			web := n.attach("job", 0, "job-0", "Web_Server", "pool")
			db := n.attach("job", 1, "job-1", "pool")
			stranger := n.attach("other", 0, "other-0", "pool")

			checkReach(n, web, db, stranger, site)
			checkNames(web, db, stranger, site)
			size := 8 << 20
			if name == "pasta" {
				size = 16 << 10 // some versions stall on a fast upload, with or without Berth
			}
			checkTraffic(t, internet, web, size)
			checkNodeIsClosed(t, internet, web)
			checkCrash(n, web, db, stranger, site)
			checkEndings(n, web, db, stranger)

			n.do(request{Do: "teardown"})
			if after := hostState(t); after != before {
				t.Errorf("host after teardown:\n%s\nwant as before:\n%s", after, before)
			}
			if left, _ := os.ReadDir(n.dir); len(left) > 0 {
				t.Errorf("files left after teardown: %v", left)
			}
		})
	}
}

func checkReach(n *node, web, db, stranger *task, site netip.Addr) {
	web.reaches(db.Address, db.name)
	db.reaches(web.Address, web.name)
	web.reaches(web.Address, web.name)
	web.reaches(netip.MustParseAddr("127.0.0.1"), web.name)
	web.isRefusedBy(stranger.Address)
	stranger.isRefusedBy(web.Address)
	web.reaches(site, "site")
	stranger.reaches(site, "site")
	if got := n.do(request{Do: "dial", Network: "job", Task: 1}).Text; got != db.name {
		n.t.Errorf("Dial reached %q, want %q", got, db.name)
	}
	if got := web.run("ip -6 -oneline address | grep -v ' lo ' || true"); got != "" {
		n.t.Errorf("a task has IPv6 beyond loopback: %s", got)
	}
	if got := web.run("cat /proc/sys/net/ipv4/ip_unprivileged_port_start"); got != "0" {
		n.t.Errorf("ip_unprivileged_port_start = %s, want 0", got)
	}
	if got := strings.Fields(web.run("cat /proc/sys/net/ipv4/ping_group_range")); got[0] == "1" || got[0] == got[1] {
		n.t.Errorf("ping_group_range = %v, want every group", got)
	}
}

func checkNames(web, db, stranger *task, site netip.Addr) {
	db.resolves("job-0", dns.TypeA, dns.RcodeSuccess, web.Address.String())
	db.resolves("wEB_sERVER", dns.TypeA, dns.RcodeSuccess, web.Address.String())
	db.resolves("job-0", dns.TypeAAAA, dns.RcodeSuccess)
	db.resolves("pool", dns.TypeA, dns.RcodeSuccess, web.Address.String(), db.Address.String())
	stranger.resolves("pool", dns.TypeA, dns.RcodeSuccess, stranger.Address.String())
	stranger.resolves("job-0", dns.TypeA, dns.RcodeNameError)
	reverse, _ := dns.ReverseAddr(web.Address.String())
	db.resolves(reverse, dns.TypePTR, dns.RcodeSuccess, "job-0.")
	stranger.resolves(reverse, dns.TypePTR, dns.RcodeNameError)
	web.resolves("example.test", dns.TypeA, dns.RcodeSuccess, site.String())
}

// checkTraffic sends a datagram, and size bytes of TCP, to the outside and back.
func checkTraffic(t *testing.T, internet *testbed.Internet, k *task, size int) {
	peer, own := listenUDP(t, internet.Do, internet.Address), listenUDP(t, k.do, k.Address)
	say(t, own, peer.LocalAddr(), "ping")
	say(t, peer, hears(t, peer, "ping"), "pong")
	hears(t, own, "pong")

	data := bytes.Repeat([]byte("01234567"), size/8)
	l := internet.Listen(t, "198.51.100.7:81")
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			received := make([]byte, len(data))
			_, _ = io.ReadFull(conn, received)
			_, _ = conn.Write(received)
		}
	}()
	conn, err := k.dial("tcp", netip.MustParseAddrPort(l.Addr().String()), patience)
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = conn.Write(data)
	if got, err := greeting(conn, err); got != string(data) {
		t.Errorf("%d of %d bytes came back (error %v)", len(got), len(data), err)
	}
}

// Every address here has a listener of the test's own behind it.
func checkNodeIsClosed(t *testing.T, internet *testbed.Internet, k *task) {
	greetOnHost(t)
	greet(t, internet.Listen(t, "169.254.7.7:80"), "link-local")
	if got, err := greeting(net.Dial("tcp", "169.254.7.7:80")); got != "link-local" {
		t.Fatalf("the host fetched %q from the link-local listener (error %v)", got, err)
	}
	k.isRefusedBy(netip.MustParseAddr("169.254.7.7"))
	k.isRefusedBy(internet.Host)
	k.isRefusedBy(k.gateway())
	k.isRefusedBy(k.gateway().Next()) // where a relay would offer the host's loopback

	// An address that the host gains later is closed too. It is first seen to be
	// open while the outside has it.
	late := netip.MustParseAddr("198.51.100.8")
	greet(t, internet.Listen(t, "198.51.100.8:80"), "outside")
	k.reaches(late, "outside")
	run(t, "ip address add 198.51.100.8/32 dev lo")
	defer run(t, "ip address del 198.51.100.8/32 dev lo")
	eventually(t, "the host's new address is refused", func() bool { return k.refusedAtOnce(late) })
}

func checkCrash(n *node, web, db, stranger *task, site netip.Addr) {
	ended := n.attach("brief", 0)
	n.do(request{Do: "remove", Network: "brief"})
	n.kill()
	web.reaches(db.Address, db.name)
	web.reaches(site, "site")
	stranger.isRefusedBy(web.Address)

	n.start()
	if got, want := n.do(request{Do: "status"}).Networks, []string{"job", "other"}; !slices.Equal(got, want) {
		n.t.Errorf("networks after a crash = %v, want %v", got, want)
	}
	checkNames(web, db, stranger, site)
	late := n.attach("job", 2)
	late.reaches(web.Address, web.name)
	late.isRefusedBy(stranger.Address)
	late.reaches(site, "site")
	if late.Address == ended.Address {
		n.t.Errorf("address %s was used again at once", late.Address)
	}
}

func checkEndings(n *node, web, db, stranger *task) {
	isCutOff := func(k *task) {
		n.t.Helper()
		if links := k.run("ip -oneline link"); strings.Contains(links, taskLink) {
			n.t.Errorf("%s still has its interface:\n%s", k.name, links)
		}
	}
	again := n.attach("job", 1, "renamed")
	isCutOff(db)
	web.reaches(db.Address, again.name)
	web.resolves("renamed", dns.TypeA, dns.RcodeSuccess, db.Address.String())
	web.resolves("job-1", dns.TypeA, dns.RcodeNameError)

	for range 2 {
		n.do(request{Do: "detach", Network: "job", Task: 1})
	}
	isCutOff(again)
	web.resolves("renamed", dns.TypeA, dns.RcodeNameError)
	web.isRefusedBy(db.Address)
	if n.try(request{Do: "dial", Network: "job", Task: 1}).Error == "" {
		n.t.Error("Dial reached a detached task")
	}

	for range 2 {
		n.do(request{Do: "remove", Network: "job"})
	}
	isCutOff(web)
	if got, want := n.status().Networks, []string{"other"}; !slices.Equal(got, want) {
		n.t.Errorf("networks after Remove = %v, want %v", got, want)
	}
	stranger.resolves("other-0", dns.TypeA, dns.RcodeSuccess, stranger.Address.String())
}

func TestKernelDeadRelayIsReplaced(t *testing.T) {
	_, site := newWorld(t)
	n := userNode(t, "pasta", "slirp4netns")
	k := n.attach("job", 0)
	must(t, n.relay().Stop())
	k.eventuallyReaches(site)

	n.kill()
	must(t, n.relay().Stop())
	n.start()
	k.reaches(site, "site")

	relay := n.relay()
	n.kill()
	n.start()
	if !relay.Alive() {
		t.Error("a working relay was replaced, which breaks its connections")
	}
}

func TestKernelFailingRelayGivesWayToTheOther(t *testing.T) {
	_, site := newWorld(t)
	path, err := exec.LookPath("slirp4netns")
	must(t, err)
	testbed.ReplaceFile(t, path, "#!/bin/sh\necho out of order >&2; exit 1\n")
	must(t, os.Chmod(path, 0o755)) // the stand-in, in this mount namespace only
	t.Run("alone", func(t *testing.T) {
		if got := userNode(t, "slirp4netns").status().Error; !strings.Contains(got, "out of order") {
			t.Errorf("Outbound = %q, want the relay's own words", got)
		}
	})
	userNode(t, "slirp4netns", "pasta").attach("job", 0).reaches(site, "site")
}

func TestKernelStartsWithoutDefaultRouteOrNameServer(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *node{
		"root": func(t *testing.T) *node { return rootNode(t, "00000001") },
		"user": func(t *testing.T) *node { return userNode(t, "slirp4netns") },
	} {
		t.Run(name, func(t *testing.T) {
			testbed.ReplaceFile(t, "/etc/resolv.conf", "")
			n := start(t)
			n.do(request{Do: "status"})
			k := n.attach("job", 0, "job-0")
			k.resolves("job-0", dns.TypeA, dns.RcodeSuccess, k.Address.String())
			k.resolves("example.test", dns.TypeA, dns.RcodeServerFailure)

			_, site := newWorld(t)
			k.eventuallyReaches(site)
			k.resolves("example.test", dns.TypeA, dns.RcodeSuccess, site.String())
		})
	}
}

func TestKernelWithoutRelayOnlyTheOutsideIsLost(t *testing.T) {
	n := userNode(t)
	if got := n.status().Error; !strings.Contains(got, relayRemedy) {
		t.Errorf("Outbound = %q, want it to name %q", got, relayRemedy)
	}
	findings := n.do(request{Do: "check"}).Findings
	if !slices.ContainsFunc(findings, func(f model.Finding) bool { return f.Level == model.FindingWarning && f.Remedy == relayRemedy }) {
		t.Errorf("findings = %+v, want a warning with %q", findings, relayRemedy)
	}
	a, b := n.attach("job", 0), n.attach("job", 1)
	a.reaches(b.Address, b.name)

	n.kill()
	must(t, os.Chmod("/dev/net/tun", 0o600)) // the test user's own node
	n.start()
	if got := n.status().Error; !strings.Contains(got, tunRemedy) {
		t.Errorf("Outbound = %q, want it to name %q", got, tunRemedy)
	}
}

func TestKernelForwardsToLoopbackResolverPastADeadOne(t *testing.T) {
	packets, err := net.ListenPacket("udp", "127.0.0.53:53")
	must(t, err)
	defer packets.Close()
	go func() {
		_ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(func(w dns.ResponseWriter, q *dns.Msg) {
			_ = w.WriteMsg(new(dns.Msg).SetRcode(q, dns.RcodeNameError))
		}))
	}()
	testbed.ReplaceFile(t, "/etc/resolv.conf", "nameserver 127.0.0.54\nnameserver 127.0.0.53\n")
	k := rootNode(t, "00000001").attach("job", 0)
	if got := k.query("udp", "example.test", dns.TypeA).Rcode; got != dns.RcodeNameError {
		t.Errorf("code = %s, want the stub resolver's NXDOMAIN", dns.RcodeToString[got])
	}
}
