package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	defaultPort = "8443"
	// dialTimeout includes the handshake. headStart is how long one address is tried alone.
	dialTimeout = 10 * time.Second
	headStart   = 300 * time.Millisecond
	// A connection that has been silent for pingAfter is dead unless it answers within
	// pingTimeout. Nothing else tells of a server that is frozen or cut off.
	pingAfter   = 5 * time.Second
	pingTimeout = 10 * time.Second
)

type address struct{ host, port string }

func (a address) String() string { return net.JoinHostPort(a.host, a.port) }

func parseAddress(text string) (address, error) {
	scheme, rest, isURL := strings.Cut(text, "://")
	port := "443"
	if !isURL {
		scheme, rest, port = "https", text, defaultPort
	}
	if ip, err := netip.ParseAddr(text); err == nil {
		return address{ip.String(), port}, nil
	}
	u, err := url.Parse(scheme + "://" + rest)
	switch {
	case strings.Contains(text, "@"), strings.HasPrefix(text, "berth_") && len(text) > 40: // not quoted, since it may hold a secret
		return address{}, errors.New("a server's address takes no user, password or token; give HOST:PORT")
	case err == nil && u.Scheme == "http":
		return address{}, fmt.Errorf("a server speaks only TLS; give https://%s", rest)
	case err == nil && u.Scheme == "https" && u.Hostname() != "" && strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment == "":
		if n, err := strconv.ParseUint(cmp.Or(u.Port(), port), 10, 16); err == nil && n > 0 {
			return address{u.Hostname(), cmp.Or(u.Port(), port)}, nil
		}
	}
	return address{}, fmt.Errorf("%q is not a server's address; give HOST:PORT, https://HOST or unix:///path/berth.sock", text)
}

// An UnreachableError says why none of a Config's addresses gave a connection.
type UnreachableError struct {
	// Causes has one for each address. Some may be an *UntrustedError.
	Causes []error
}

func (e *UnreachableError) Error() string {
	var causes []string
	for _, cause := range e.Causes {
		causes = append(causes, cause.Error())
	}
	return strings.Join(causes, "; ")
}

func (e *UnreachableError) Unwrap() []error { return e.Causes }

// A cluster dials whichever of its servers answers.
type cluster struct {
	addresses   []address
	trust       trust
	certificate *tls.Certificate
	// first indexes the address to try first: the last that worked.
	first atomic.Int64
	// reached says that one has ever worked.
	reached atomic.Bool
}

func newCluster(c Config) (_ *cluster, err error) {
	servers := &cluster{certificate: cmp.Or(c.Certificate, &tls.Certificate{})}
	for text := range strings.SplitSeq(c.URL, ",") {
		a, err := parseAddress(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		servers.addresses = append(servers.addresses, a)
	}
	servers.trust, err = newTrust(c)
	return servers, err
}

// transport speaks HTTP/2, for its pings. It uses no proxy.
func (c *cluster) transport() *http.Transport {
	return &http.Transport{
		DialTLSContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
		DisableCompression: true,
		ForceAttemptHTTP2:  true,
		HTTP2:              &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
		IdleConnTimeout:    time.Minute,
	}
}

// moveOn makes the next address the first.
func (c *cluster) moveOn() { c.first.Store((c.first.Load() + 1) % int64(len(c.addresses))) }

// dial begins on one address after another, and takes the first to finish its handshake.
func (c *cluster) dial(ctx context.Context) (winner net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	type attempt struct {
		index int
		conn  net.Conn
		err   error
	}
	var (
		n, first = len(c.addresses), int(c.first.Load())
		attempts = make(chan attempt)
		causes   = make([]error, n)
	)
	for begun, ended := 0, 0; ended < begun || winner == nil && begun < n; {
		var next <-chan time.Time
		if winner == nil && begun < n {
			index := (first + begun) % n
			go func() {
				conn, err := c.dialOne(ctx, c.addresses[index])
				attempts <- attempt{index, conn, err}
			}()
			begun++
			next = time.After(headStart)
		}
		select {
		case <-next:
		case a := <-attempts:
			ended++
			if causes[a.index] = a.err; a.err == nil && winner == nil {
				winner = a.conn
				c.first.Store(int64(a.index))
				c.reached.Store(true)
				cancel()
			} else if a.err == nil {
				_ = a.conn.Close()
			}
		}
	}
	if winner == nil {
		return nil, &UnreachableError{causes}
	}
	return winner, nil
}

func (c *cluster) dialOne(ctx context.Context, a address) (net.Conn, error) {
	dialer := tls.Dialer{Config: &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: a.host, NextProtos: []string{"h2", "http/1.1"},
		InsecureSkipVerify:   true, // VerifyConnection does it, since a pinned root comes with the chain
		VerifyConnection:     func(s tls.ConnectionState) error { return c.trust.verify(a, s.PeerCertificates) },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.certificate, nil },
	}}
	conn, err := dialer.DialContext(ctx, "tcp", a.String())
	if _, untrusted := errors.AsType[*UntrustedError](err); err == nil || untrusted {
		return conn, err
	}
	if dial, ok := errors.AsType[*net.OpError](err); ok {
		err = dial.Err
	}
	if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) { // which would pass for the end of the caller's context
		err = fmt.Errorf("no answer within %s", dialTimeout)
	}
	return nil, fmt.Errorf("cannot reach %s: %w", a, err)
}
