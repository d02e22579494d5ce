// Package relay brings each connection that a server accepts to the active server,
// whichever that is, and holds it while there is none. It passes bytes on as they are, so
// a client's or a node's TLS ends only at the active server.
//
// Between servers a connection travels in a tunnel to the active one's main listener, in
// which both sides prove that they have the cluster's key.
package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// Patience outlasts a takeover.
	Patience   = 15 * time.Second
	retryPause = 100 * time.Millisecond
)

// A Door is one of the ways into a server.
type Door string

// Main is the door whose listener also takes the tunnels of other servers.
const Main Door = "listen"

var errNobody = errors.New("no server is active; see whether the database is up, and this server's log")

// A Relay knows where the active server is.
type Relay struct {
	tls *tls.Config
	log *slog.Logger

	mu sync.Mutex // guards the fields below
	// term goes before peer. Either may be nil.
	term *Term
	peer *peer
	// changed is closed when one of them is replaced.
	changed chan struct{}
}

// New takes a random key of 32 bytes that all the servers share.
func New(key []byte, log *slog.Logger) (*Relay, error) {
	config, err := tunnelTLS(key)
	return &Relay{tls: config, log: log, changed: make(chan struct{})}, err
}

// Follow names the other server that is active, or none with an empty id. What has
// been relayed to an earlier one is cut: it may be frozen, and never hang up.
func (r *Relay) Follow(id string, addresses []string) {
	r.update(func() {
		if r.peer != nil && r.peer.id != id {
			r.peer.leave()
			r.peer = nil
		}
		if r.peer == nil && id != "" {
			r.peer = &peer{id: id, addresses: slices.Clone(addresses)}
			r.peer.followed, r.peer.leave = context.WithCancel(context.Background())
		}
	})
}

func (r *Relay) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	close(r.changed)
	r.changed = make(chan struct{})
}

func (r *Relay) route() (*Term, *peer, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.term, r.peer, r.changed
}

// Serve relays a listener's connections until the context ends, and closes it.
func (r *Relay) Serve(ctx context.Context, door Door, listener net.Listener) error {
	return accept(ctx, listener, func(conn net.Conn) {
		if door == Main {
			if conn = r.sift(ctx, conn); conn == nil {
				return
			}
		}
		hello := greeting{Door: door, From: conn.RemoteAddr().String(), To: conn.LocalAddr().String()}
		tunnel, err := r.reach(ctx, hello, func(t *Term) error { return t.admit(ctx, door, conn) })
		switch {
		case err != nil:
			r.log.Debug("cannot relay a connection", "from", conn.RemoteAddr(), "error", err)
			_ = conn.Close()
		case tunnel != nil:
			join(ctx, conn, tunnel)
		}
	})
}

// Divert gives a listener's connections to this server while it is active, and at other
// times to the listener that it returns. Closing that one closes both.
func (r *Relay) Divert(door Door, listener net.Listener) net.Listener {
	rest := newQueue(context.Background(), listener.Addr())
	go func() {
		defer rest.Close()
		_ = accept(rest.open, listener, func(conn net.Conn) {
			if term, _, _ := r.route(); term != nil && term.admit(rest.open, door, conn) == nil {
				return
			}
			if rest.put(rest.open, conn) != nil {
				_ = conn.Close()
			}
		})
	}()
	return rest
}

// Dial connects to a door of the active server, which may be this one. from, an IP
// address and port or empty, is what that server takes for the caller's.
func (r *Relay) Dial(ctx context.Context, door Door, from string) (net.Conn, error) {
	var near net.Conn
	tunnel, err := r.reach(ctx, greeting{Door: door, From: from}, func(t *Term) (err error) {
		var far net.Conn
		if near, far, err = socketPair(); err != nil {
			return err
		}
		if err = t.admit(ctx, door, greeting{From: from}.disguise(far)); err != nil {
			_, _ = near.Close(), far.Close()
		}
		return err
	})
	if tunnel != nil || err != nil {
		return tunnel, err
	}
	return near, nil
}

// reach returns a tunnel to the active server, or nil once enter has succeeded because that is this one.
func (r *Relay) reach(ctx context.Context, hello greeting, enter func(*Term) error) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for {
		var tunnel net.Conn
		err := errNobody
		term, peer, changed := r.route()
		if term != nil {
			err = enter(term)
		} else if peer != nil {
			tunnel, err = r.dial(ctx, peer, hello)
		}
		if err == nil || errors.Is(err, errNoDoor) {
			return tunnel, err
		}
		select {
		case <-changed:
		case <-time.After(retryPause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// accept calls handle for each connection, and waits for those calls.
func accept(ctx context.Context, listener net.Listener, handle func(net.Conn)) error {
	var handling sync.WaitGroup
	defer handling.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			handling.Go(func() { handle(conn) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default: // such as a lack of descriptors
			time.Sleep(retryPause)
		}
	}
}

// socketPair is net.Pipe with a buffer, without which two ends of TLS can block each other.
func socketPair() (near, far net.Conn, err error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket pair: %w", err)
	}
	a, b := os.NewFile(uintptr(fds[0]), "relay"), os.NewFile(uintptr(fds[1]), "relay")
	defer a.Close()
	defer b.Close()
	if near, err = net.FileConn(a); err != nil {
		return nil, nil, err
	}
	if far, err = net.FileConn(b); err != nil {
		return nil, nil, errors.Join(err, near.Close())
	}
	return near, far, nil
}
