//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/berth/berth/internal/control/authority"
	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/link/remote"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/relay"
)

// startResident runs the node of a server that shares its database. It is a member like
// any agent, under a name of its own, so its work goes on whichever server is active.
func (p *peer) startResident(ctx context.Context) error {
	if p.node == nil || ctx.Err() != nil {
		return nil
	}
	root, err := authority.Open(ctx, p.store)
	if err != nil {
		return err
	}
	connected := make(chan struct{})
	p.background(func(ctx context.Context) error {
		err := p.reside(ctx, root.Fingerprint(), sync.OnceFunc(func() { close(connected) }))
		if errors.Is(err, link.ErrRevoked) {
			p.log.Warn("this server's node has been removed; it joins again at the next start, unless --no-node is given")
			<-ctx.Done()
		}
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
	select { // so that the first command finds the node
	case <-connected:
	case <-time.After(relay.Patience):
	case <-ctx.Done():
	}
	return nil
}

func (p *peer) reside(ctx context.Context, root string, connected func()) error {
	var from string
	if own := p.election.Self.Direct; len(own) > 0 {
		from = own[0]
	}
	dial := func(ctx context.Context) (net.Conn, error) { return p.relay.Dial(ctx, residentDoor, from) }
	membership := remote.Membership{Path: p.path("node.json"), Log: p.log}
	client, err := membership.Reside(ctx, root, dial)
	for ; errors.Is(err, model.ErrUnavailable) && ctx.Err() == nil; client, err = membership.Reside(ctx, root, dial) {
		p.log.Warn("this server's node cannot join yet", "error", err)
		time.Sleep(time.Second)
	}
	if err != nil {
		return err
	}
	session, err := p.node.Connect(ctx, client)
	if err != nil {
		return err
	}
	defer session.Close()
	return p.node.Run(ctx, noticed{session, connected})
}

// noticed calls assigned whenever the server has answered a node.
type noticed struct {
	link.Session
	assigned func()
}

func (n noticed) Assignments(ctx context.Context) (link.Assignments, error) {
	defer n.assigned()
	return n.Session.Assignments(ctx)
}

// serveResidents is the active server's end of those nodes' links.
func (s *server) serveResidents(ctx context.Context, listener net.Listener) error {
	links := &remote.Server{Nodes: s.api.Nodes, Registrar: nodes.Residents{Registrar: s.api.Registrar}, Log: s.log}
	secure := s.api.Authority.LinkTLS()
	var serving sync.WaitGroup
	defer serving.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return nil // it fails only by being closed
		}
		serving.Go(func() { links.Serve(ctx, tls.Server(conn, secure)) })
	}
}
