package relay

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// A tunnel opens with this byte, with which neither TLS nor HTTP begins. Then come a TLS
// handshake, a greeting behind its length, and one byte in answer.
const tunnelMark = 0xBE

const (
	accepted byte = iota
	notActive
	noDoor
)

const (
	// connectTimeout bounds the connection to one address, and greetingTimeout what follows.
	connectTimeout  = 2 * time.Second
	greetingTimeout = 15 * time.Second
)

// A greeting says which door a connection came to, from which address and at which.
type greeting struct {
	Door Door   `json:"door"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// A peer is another server, while it is the active one.
type peer struct {
	id       string
	followed context.Context
	leave    context.CancelFunc

	mu        sync.Mutex // guards addresses, of which the last that worked comes first
	addresses []string
}

// tunnelTLS accepts only a peer that has the same key, and is for both ends.
func tunnelTLS(seed []byte) (*tls.Config, error) {
	if len(seed) != ed25519.SeedSize {
		return nil, errors.New("the servers' key is damaged")
	}
	key, template := ed25519.NewKeyFromSeed(seed), &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, ClientAuth: tls.RequireAnyClientCert,
		Certificates:       []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		InsecureSkipVerify: true, // in favour of VerifyConnection
		VerifyConnection: func(state tls.ConnectionState) error {
			if !key.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("it is not a server of this cluster")
			}
			return nil
		},
	}, err
}

// dial returns a tunnel that lasts no longer than the peer is followed.
func (r *Relay) dial(ctx context.Context, p *peer, hello greeting) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.followed, cancel)()
	p.mu.Lock()
	addresses := p.addresses
	p.mu.Unlock()
	if len(addresses) == 0 {
		return nil, errors.New("the active server does not listen for others; start every server with --listen")
	}
	var failures []error
	for i, address := range addresses {
		conn, err := r.greet(ctx, address, hello)
		if err == nil {
			p.mu.Lock()
			p.addresses = slices.Concat(addresses[i:], addresses[:i])
			p.mu.Unlock()
			return &tunnel{conn, context.AfterFunc(p.followed, func() { _ = conn.NetConn().Close() })}, nil
		}
		failures = append(failures, fmt.Errorf("cannot reach the active server at %s: %w", address, err))
	}
	return nil, errors.Join(failures...)
}

type tunnel struct {
	*tls.Conn
	detach func() bool
}

func (t *tunnel) Close() error {
	t.detach()
	return t.NetConn().Close() // TLS's farewell could wait for a frozen server
}

func (r *Relay) greet(ctx context.Context, address string, hello greeting) (*tls.Conn, error) {
	text, err := json.Marshal(hello)
	if err != nil {
		return nil, err
	}
	raw, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, answer := tls.Client(raw, r.tls), []byte{notActive}
	if _, err = raw.Write([]byte{tunnelMark}); err == nil {
		_, err = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...))
	}
	if err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	switch {
	case !keep():
		err = errors.New("it does not answer")
	case err != nil:
	case answer[0] == accepted:
		return conn, nil
	case answer[0] == noDoor:
		err = errNoDoor
		r.log.Warn("cannot relay a connection", "listener", hello.Door, "error", err)
	default:
		err = errors.New("the server there is not active; see whether the database is up")
	}
	_ = raw.Close()
	return nil, err
}

// sift deals with a tunnel and returns nil, or returns any other connection as it was.
func (r *Relay) sift(ctx context.Context, conn net.Conn) net.Conn {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	first := make([]byte, 1)
	_, err := io.ReadFull(conn, first)
	if err == nil && first[0] != tunnelMark {
		_ = conn.SetDeadline(time.Time{})
		return &peeked{halfCloser{conn}, first}
	}
	if err == nil {
		err = r.receive(ctx, tls.Server(conn, r.tls))
	}
	if err != nil {
		_ = conn.Close()
	}
	return nil
}

// receive never relays a tunnel further, so no connection can go in a circle.
func (r *Relay) receive(ctx context.Context, conn *tls.Conn) error {
	var length uint16
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return err
	}
	var hello greeting
	text := make([]byte, length)
	if _, err := io.ReadFull(conn, text); err != nil {
		return err
	}
	if err := json.Unmarshal(text, &hello); err != nil {
		return err
	}
	refusal, answer := errNobody, notActive
	term, _, _ := r.route()
	if term != nil {
		refusal = term.serves(hello.Door)
	}
	if refusal == nil {
		answer = accepted
	} else if errors.Is(refusal, errNoDoor) {
		answer = noDoor
	}
	_, err := conn.Write([]byte{answer})
	if err := errors.Join(refusal, err, conn.SetDeadline(time.Time{})); err != nil {
		return err
	}
	return term.admit(ctx, hello.Door, hello.disguise(conn))
}

// peeked is a connection whose first byte has been read.
type peeked struct {
	halfCloser
	first []byte
}

func (c *peeked) Read(p []byte) (int, error) {
	if n := copy(p, c.first); n > 0 {
		c.first = nil
		return n, nil
	}
	return c.Conn.Read(p)
}

// disguise gives a connection the addresses that it had where it was accepted.
func (g greeting) disguise(conn net.Conn) net.Conn {
	parse := func(text string, otherwise net.Addr) net.Addr {
		if address, err := netip.ParseAddrPort(text); err == nil {
			return net.TCPAddrFromAddrPort(address)
		}
		return otherwise
	}
	return disguised{halfCloser{conn}, parse(g.From, conn.RemoteAddr()), parse(g.To, conn.LocalAddr())}
}

type disguised struct {
	halfCloser
	from, to net.Addr
}

func (c disguised) RemoteAddr() net.Addr { return c.from }
func (c disguised) LocalAddr() net.Addr  { return c.to }

// join copies both ways until the server's end is done, or the context.
func join(ctx context.Context, client, server net.Conn) {
	closeBoth := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, closeBoth)()
	var sending sync.WaitGroup
	sending.Go(func() {
		if _, err := io.Copy(server, client); err != nil || (halfCloser{server}).CloseWrite() != nil {
			closeBoth()
		}
	})
	_, _ = io.Copy(client, server)
	closeBoth()
	sending.Wait()
}
