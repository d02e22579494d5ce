package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// maxGreeting bounds what a stranger can make the server hold.
const maxGreeting = 256 << 10

// A Server is the end of the link that nodes dial.
type Server struct {
	Nodes     link.Server
	Registrar link.Registrar
	// Addresses are where nodes can reach the cluster's servers.
	Addresses link.Addresses
	Log       *slog.Logger
}

// Serve answers a connection until it is down or the context ends. The handshake
// must have verified the client's certificate, if there is one.
func (s *Server) Serve(ctx context.Context, conn *tls.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	door := newStream(conn)
	door.limit = maxGreeting
	hello, err := expect[greeting](door)
	switch certificates := conn.ConnectionState().VerifiedChains; {
	case err != nil:
		return
	case hello.Join != nil:
		err = s.join(ctx, door, *hello.Join)
	case hello.Node == nil || len(certificates) == 0:
		err = errors.New("a node must show its certificate; join with `berth agent --join`")
	default:
		leaf := certificates[0][0]
		hello.Node.ID, hello.Node.Key = leaf.Subject.CommonName, link.Fingerprint(leaf.RawSubjectPublicKeyInfo)
		hello.Node.Address = conn.RemoteAddr().String()
		err = s.host(ctx, door, *hello.Node, leaf.RawSubjectPublicKeyInfo)
	}
	if err != nil && ctx.Err() == nil {
		s.Log.Debug("turned a node away", "from", conn.RemoteAddr(), "reason", err)
		_ = door.finish(err)
	}
}

func (s *Server) join(ctx context.Context, door *stream, request link.JoinRequest) error {
	request.From = door.conn.RemoteAddr().String()
	certificate, err := s.Registrar.Join(ctx, request)
	if err != nil {
		return err
	}
	s.Log.Info("a node has joined", "node", request.Name, "from", request.From)
	return send(door, welcome{Certificate: certificate, Addresses: s.Addresses.Now()})
}

// host returns an error only if the node has not been welcomed.
func (s *Server) host(ctx context.Context, door *stream, node model.Node, key []byte) error {
	// The server may call the node from within Connect, before there is a mux.
	var mux *yamux.Session
	ready := make(chan struct{})
	release := sync.OnceFunc(func() { close(ready) })
	session, err := s.Nodes.Connect(ctx, node, remoteNode{func(ctx context.Context) (*yamux.Session, error) {
		select {
		case <-ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if mux == nil {
			return nil, errBroken
		}
		return mux, nil
	}})
	if err != nil {
		release()
		return err
	}
	defer session.Close()
	defer release()
	addresses := s.Addresses.Now()
	if err := cmp.Or(send(door, welcome{Addresses: addresses}), door.conn.SetDeadline(time.Time{})); err != nil {
		return err
	}
	if mux, err = yamux.Server(&muxConn{Conn: door.conn}, muxConfig()); err != nil {
		return err
	}
	defer mux.Close()
	release()

	h := serveSession(session, func() { _ = mux.Close() })
	serveAddresses(h, s.Addresses, addresses)
	certifyCall.serve(h, func(ctx context.Context, _ none) ([]byte, error) { return s.Registrar.Certify(ctx, node.ID, key) })
	s.Log.Info("a node has connected", "node", node.ID, "from", node.Address)
	defer s.Log.Info("a node's link is down", "node", node.ID)
	h.run(ctx, mux)
	return nil
}
