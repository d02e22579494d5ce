package network

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// upstreamTimeout lets two dead servers be passed over within the five
	// seconds that a task's resolver waits.
	upstreamTimeout = 2 * time.Second
	// Limits on queries in flight, each of which holds a socket.
	maxForwarded        = 1024
	maxForwardedPerTask = 128
)

// forwarder passes queries to the host's name servers. It does so from the
// host's namespace, so a stub resolver on loopback works.
type forwarder struct {
	mu       sync.Mutex // guards the counts
	inFlight int
	byTask   map[slot]int
}

func newForwarder() *forwarder { return &forwarder{byTask: map[slot]int{}} }

// exchange returns the first useful reply, else the last one, else nil.
func (f *forwarder) exchange(ctx context.Context, asker slot, transport string, query *dns.Msg) (reply *dns.Msg) {
	if !f.enter(asker) {
		return nil
	}
	defer f.leave(asker)
	outgoing := query.Copy()
	outgoing.Id = dns.Id()
	for _, server := range readResolvConf().servers {
		r, err := ask(ctx, transport, server, outgoing)
		if err != nil {
			continue
		}
		reply, r.Id = r, query.Id
		if r.Rcode != dns.RcodeServerFailure && r.Rcode != dns.RcodeRefused {
			break
		}
	}
	return reply
}

func ask(ctx context.Context, transport string, server netip.Addr, query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Net: transport, Timeout: upstreamTimeout, UDPSize: dns.DefaultMsgSize}
	conn, err := client.DialContext(ctx, netip.AddrPortFrom(server, dnsPort).String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// The client heeds a context's deadline but not its cancellation.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}

func (f *forwarder) enter(asker slot) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inFlight >= maxForwarded || f.byTask[asker] >= maxForwardedPerTask {
		return false
	}
	f.inFlight++
	f.byTask[asker]++
	return true
}

func (f *forwarder) leave(asker slot) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inFlight--
	if f.byTask[asker]--; f.byTask[asker] == 0 {
		delete(f.byTask, asker)
	}
}
