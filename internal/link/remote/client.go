package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

const (
	// The pause between rounds of all addresses.
	firstPause   = 100 * time.Millisecond
	longestPause = 2 * time.Second
)

// A Client is the node's end of the link. It implements link.Server.
type Client struct {
	Identity Identity
	// Save stores the identity after its certificate or addresses have changed.
	Save func(Identity) error
	Log  *slog.Logger
}

// Connect returns at once, with a session that dials until it is closed. Its calls
// wait for a connection, and fail with link.ErrBroken if that goes down under them.
// Assignments are whole after each new connection, and fail only if the node
// cannot connect again: with link.ErrRevoked if the server says so.
func (c *Client) Connect(ctx context.Context, node model.Node, calls link.Node) (link.Session, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s := &session{
		Client: *c, node: node, handlers: serveNode(calls), cancel: cancel,
		assignments: make(chan link.Assignments), changed: make(chan struct{}), done: make(chan struct{}),
	}
	go func() {
		defer close(s.done)
		s.failure = s.run(ctx)
	}()
	return s, nil
}

// A session implements link.Session. Only run's goroutine uses the Identity.
type session struct {
	Client
	node        model.Node
	handlers    handlers
	cancel      context.CancelFunc
	assignments chan link.Assignments
	// done is closed when failure is set.
	done    chan struct{}
	failure error

	mu  sync.Mutex // guards the fields below
	mux *yamux.Session
	// changed is closed when mux is replaced.
	changed chan struct{}
}

func (s *session) Assignments(ctx context.Context) (link.Assignments, error) {
	select {
	case assignments := <-s.assignments:
		return assignments, nil
	case <-s.done:
		return link.Assignments{}, s.failure
	case <-ctx.Done():
		return link.Assignments{}, ctx.Err()
	}
}

func (s *session) Close() {
	s.cancel()
	<-s.done
}

// open is the session's opener.
func (s *session) open(ctx context.Context) (*yamux.Session, error) {
	for {
		s.mu.Lock()
		mux, changed := s.mux, s.changed
		s.mu.Unlock()
		if mux != nil && !mux.IsClosed() {
			return mux, nil
		}
		select {
		case <-changed:
		case <-s.done:
			return nil, s.failure
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *session) run(ctx context.Context) error {
	var complaint string
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		if _, expiry := s.Identity.Validity(); time.Now().After(expiry) {
			return fmt.Errorf("the node's certificate expired at %s, while it was away; join again with a new token", expiry.Format(time.RFC3339))
		}
		mux, err := s.dial(ctx)
		switch {
		case err == nil:
			began := time.Now()
			if s.use(ctx, mux); time.Since(began) > longestPause {
				pause = firstPause
			}
			if complaint = ""; ctx.Err() == nil {
				s.Log.Warn("the link to the server is down; tasks run on")
			}
		case errors.Is(err, link.ErrRevoked):
			return err
		case err.Error() != complaint && ctx.Err() == nil:
			complaint = err.Error()
			s.Log.Warn("cannot connect; will keep trying", "error", err)
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)): // so that a thousand nodes do not return at once
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) dial(ctx context.Context) (*yamux.Session, error) {
	config, err := s.Identity.tlsConfig()
	if err != nil {
		return nil, err
	}
	revoked := func(err error) bool { return errors.Is(err, link.ErrRevoked) }
	address, conn, answer, err := s.Identity.reach(ctx, s.Identity.Addresses, config, greeting{Node: &s.node}, revoked)
	if err != nil {
		return nil, err
	}
	s.Log.Info("connected", "server", address, "node", s.Identity.Name)
	// The one that works comes first next time.
	if addresses := merge(merge(s.Identity.Addresses, answer.Addresses), []string{address}); !slices.Equal(addresses, s.Identity.Addresses) {
		s.Identity.Addresses = addresses
		s.save()
	}
	return yamux.Client(&muxConn{Conn: conn}, muxConfig())
}

func (s *session) save() {
	if err := s.Save(s.Identity); err != nil {
		s.Log.Error("cannot store the node's identity", "error", err)
	}
}

// use returns when the connection is down or the context has ended.
func (s *session) use(ctx context.Context, mux *yamux.Session) {
	s.mu.Lock()
	s.mux = mux
	close(s.changed)
	s.changed = make(chan struct{})
	s.mu.Unlock()

	ctx, cancel := context.WithCancel(ctx)
	this := func(ctx context.Context) (*yamux.Session, error) { return mux, ctx.Err() }
	var loops sync.WaitGroup
	loops.Go(func() {
		defer cancel()
		s.handlers.run(ctx, mux)
	})
	loops.Go(func() {
		defer mux.Close()
		defer cancel()
		// However this ends, the remedy is a new connection.
		_ = assignmentsCall.follow(ctx, this, none{}, func(assignments link.Assignments, _ io.Reader) error {
			select {
			case s.assignments <- assignments:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	addresses := make(chan []string)
	loops.Go(func() { followAddresses(ctx, this, addresses) })
	s.keepIdentity(ctx, this, addresses)
	loops.Wait()
}

// keepIdentity replaces the certificate half-way through its life, and takes in
// servers' addresses, until the context ends.
func (s *session) keepIdentity(ctx context.Context, open opener, addresses <-chan []string) {
	for pause := time.Duration(0); ; pause = longestPause {
		due, _ := s.Identity.Validity()
		select {
		// Timers stand still while a machine sleeps, so none is trusted for long.
		case <-time.After(min(max(time.Until(due), pause), time.Hour)):
		case announced := <-addresses:
			s.Identity.Addresses = merge(merge(s.Identity.Addresses, announced), s.Identity.Addresses[:1])
			s.save()
		case <-ctx.Done():
			return
		}
		if time.Now().Before(due) {
			continue
		}
		certificate, err := certifyCall.ask(ctx, open, none{})
		if err == nil {
			s.Identity.Certificate = certificate
			s.save()
		} else if ctx.Err() == nil {
			s.Log.Warn("cannot renew the node's certificate", "error", err)
		}
	}
}
