package relay

import (
	"context"
	"errors"
	"net"
)

var errNoDoor = errors.New("the active server has no such listener; give all servers the same kinds")

// A Term is a time in which this server is the active one.
type Term struct {
	relay *Relay
	check func() error
	doors map[Door]*queue
	open  context.Context
	end   context.CancelFunc
}

// Begin makes connections come to this server's doors, which have these addresses.
// Nothing is written to any of them once check fails.
func (r *Relay) Begin(doors map[Door]net.Addr, check func() error) *Term {
	t := &Term{relay: r, check: check, doors: map[Door]*queue{}}
	t.open, t.end = context.WithCancel(context.Background())
	for door, address := range doors {
		t.doors[door] = newQueue(t.open, address)
	}
	r.update(func() { r.term = t })
	return t
}

// Listener returns that of a door, or nil if Begin was not given the door.
func (t *Term) Listener(door Door) net.Listener {
	if q := t.doors[door]; q != nil {
		return q
	}
	return nil
}

// End closes the term's listeners and connections.
func (t *Term) End() {
	t.relay.update(func() {
		if t.relay.term == t {
			t.relay.term = nil
		}
	})
	t.end()
}

// admit leaves the connection untouched if it fails.
func (t *Term) admit(ctx context.Context, door Door, conn net.Conn) error {
	if err := t.serves(door); err != nil {
		return err
	}
	c := &termConn{halfCloser: halfCloser{conn}, term: t}
	c.open, c.close = context.WithCancel(t.open)
	if err := t.doors[door].put(ctx, c); err != nil {
		c.close()
		return err
	}
	context.AfterFunc(c.open, func() { _ = conn.Close() })
	return nil
}

func (t *Term) serves(door Door) error {
	if t.doors[door] == nil {
		return errNoDoor
	}
	if t.doors[door].open.Err() != nil {
		return net.ErrClosed
	}
	return t.check()
}

type termConn struct {
	halfCloser
	term  *Term
	open  context.Context
	close context.CancelFunc
}

// Write keeps a server that has been thawed from answering before it has noticed.
func (c *termConn) Write(p []byte) (int, error) {
	if err := c.term.check(); err != nil {
		_ = c.Close()
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *termConn) Close() error {
	defer c.close()
	return c.Conn.Close()
}

// A halfCloser keeps CloseWrite for a connection that is being wrapped.
type halfCloser struct{ net.Conn }

func (c halfCloser) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// A queue is a listener for connections that have been accepted elsewhere.
type queue struct {
	address net.Addr
	conns   chan net.Conn
	open    context.Context
	close   context.CancelFunc
}

func newQueue(ctx context.Context, address net.Addr) *queue {
	q := &queue{address: address, conns: make(chan net.Conn)}
	q.open, q.close = context.WithCancel(ctx)
	return q
}

func (q *queue) put(ctx context.Context, conn net.Conn) error {
	select {
	case q.conns <- conn:
		return nil
	case <-q.open.Done():
		return net.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.open.Done():
		return nil, net.ErrClosed
	}
}

func (q *queue) Addr() net.Addr { return q.address }

func (q *queue) Close() error {
	q.close()
	return nil
}
