// Package publish relays TCP ports of the node to tasks. A port's socket is its whole
// route: nothing outlasts it, in a crash either, that could lead to an earlier task.
package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/berth/berth/internal/model"
)

const (
	// maxConnections keeps one port from using up the agent's descriptors. Further
	// callers wait in the kernel's backlog.
	maxConnections = 1024
	dialTimeout    = 10 * time.Second
	// A socket that has been closed lives on in a child that has yet to exec.
	busyTries, busyPause = 20, 25 * time.Millisecond
	acceptPause          = 100 * time.Millisecond
	// drainTime lets what an exited task has sent reach its callers.
	drainTime = 5 * time.Second
)

// A Dialer connects to a port of the task.
type Dialer func(ctx context.Context, port uint16) (net.Conn, error)

// A Port is an open port of the node.
type Port struct {
	listener net.Listener
	// refuse ends accepting, and cut the connections too.
	refuse, cut context.CancelFunc
	working     sync.WaitGroup
}

// Open serves a port until Close. Its errors name the way out.
func Open(published model.PublishedPort, dial Dialer) (*Port, error) {
	listener, err := listen(published)
	if err != nil {
		return nil, err
	}
	connected, cut := context.WithCancel(context.Background())
	accepting, refuse := context.WithCancel(connected)
	p := &Port{listener: listener, refuse: refuse, cut: cut}
	p.working.Go(func() {
		p.accept(accepting, func(caller *net.TCPConn) {
			dialling, cancel := context.WithTimeout(accepting, dialTimeout)
			defer cancel()
			if task, err := dial(dialling, published.Port); err != nil {
				reset(caller)
			} else {
				relay(connected, accepting, caller, task)
			}
		})
	})
	return p, nil
}

func listen(p model.PublishedPort) (listener net.Listener, err error) {
	network, address := "tcp", net.JoinHostPort(p.Address, strconv.Itoa(int(p.HostPort)))
	if net.ParseIP(p.Address).To4() != nil {
		network = "tcp4" // or 0.0.0.0 would take in IPv6
	}
	for range busyTries {
		if listener, err = net.Listen(network, address); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
		time.Sleep(busyPause)
	}
	switch {
	case err == nil:
		return listener, nil
	case errors.Is(err, syscall.EADDRINUSE):
		err = fmt.Errorf("another program on the node has it; choose another port, or find that with `ss -tanp 'sport = %d'` there", p.HostPort)
	case errors.Is(err, syscall.EACCES):
		err = errors.New("the node runs without root; choose a port from 1024 up, or lower net.ipv4.ip_unprivileged_port_start there")
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		err = fmt.Errorf("%s is not an address of the node; leave it out to use all of them", p.Address)
	}
	return nil, fmt.Errorf("cannot publish port %d: %w", p.HostPort, err)
}

func (p *Port) accept(ctx context.Context, serve func(*net.TCPConn)) {
	room := make(chan struct{}, maxConnections)
	for {
		select {
		case room <- struct{}{}:
		case <-ctx.Done():
			return
		}
		caller, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // such as a lack of descriptors, which passes
			<-room
			time.Sleep(acceptPause)
			continue
		}
		p.working.Go(func() {
			defer func() { <-room }()
			serve(caller.(*net.TCPConn))
		})
	}
}

// relay passes on each side's end of stream, and a failure of either as a reset. Once
// the port is no longer open, it waits only for what the task has yet to deliver.
func relay(ctx, open context.Context, caller, task net.Conn) {
	defer caller.Close()
	defer task.Close()
	abort := func() {
		reset(caller)
		reset(task)
	}
	defer context.AfterFunc(ctx, abort)()
	pass := func(to, from net.Conn) {
		if _, err := io.Copy(to, from); err != nil {
			abort()
		} else if half, ok := to.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite() // it fails if that side has gone too
		}
	}
	var inbound sync.WaitGroup
	inbound.Go(func() { pass(task, caller) })
	pass(caller, task)
	defer context.AfterFunc(open, func() { _ = caller.Close() })()
	inbound.Wait()
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// Close frees the port at once, and returns when no connection is left. Those that
// are open get a few seconds to end, unless the context ends first.
func (p *Port) Close(ctx context.Context) {
	p.refuse()
	_ = p.listener.Close()
	ctx, cancel := context.WithTimeout(ctx, drainTime)
	defer cancel()
	context.AfterFunc(ctx, p.cut)
	p.working.Wait()
}
