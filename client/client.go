// Package client talks to a Berth server. The services are described in
// proto/berth/v1; this package connects them, and follows jobs across restarts
// of the server.
package client

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/berth/berth/gen/berth/v1/berthv1connect"
)

// Config says how to reach a server.
type Config struct {
	// URL is the server's socket, as "unix:///path/berth.sock". `berth server
	// status` prints it.
	URL string
	// Namespace is what calls are about. If it is empty, that is "default", or the only
	// namespace in which the caller has a role.
	Namespace string
	// Dial, if set, makes the connections in place of URL.
	Dial func(ctx context.Context) (net.Conn, error)
}

// A Client is safe for concurrent use. Its errors carry a connect.Code.
type Client struct {
	Access    berthv1connect.AccessServiceClient
	Jobs      berthv1connect.JobServiceClient
	Images    berthv1connect.ImageServiceClient
	Server    berthv1connect.ServerServiceClient
	Endpoints berthv1connect.EndpointServiceClient
	Files     berthv1connect.FileServiceClient
	Nodes     berthv1connect.NodeServiceClient
	Pools     berthv1connect.PoolServiceClient
	Tokens    berthv1connect.TokenServiceClient

	// Calls that stream both ways need HTTP/2, and the others are faster without.
	transport, duplex *http.Transport
}

// New returns a client, which connects when it is first used.
func New(c Config) (*Client, error) {
	if c.Dial == nil {
		socket, ok := strings.CutPrefix(c.URL, "unix://")
		if !ok {
			return nil, fmt.Errorf("cannot reach %q: a server listens only on its Unix socket, as unix:///path/berth.sock", c.URL)
		}
		c.Dial = func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", socket) }
	}
	transport := &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return c.Dial(ctx) },
		DisableCompression:  true,
		MaxIdleConnsPerHost: 16,
		ReadBufferSize:      64 << 10,
	}
	duplex := transport.Clone()
	duplex.Protocols = new(http.Protocols)
	duplex.Protocols.SetUnencryptedHTTP2(true)
	duplex.DisableKeepAlives = true // streams share a connection's window, so a stalled one would hold up the rest
	const base = "http://berth"
	httpClient, plain := &http.Client{Transport: inNamespace{transport, c.Namespace}}, connect.WithAcceptCompression("gzip", nil, nil)
	return &Client{
		Access:    berthv1connect.NewAccessServiceClient(httpClient, base, plain),
		Jobs:      berthv1connect.NewJobServiceClient(httpClient, base, plain),
		Images:    berthv1connect.NewImageServiceClient(httpClient, base, plain),
		Server:    berthv1connect.NewServerServiceClient(httpClient, base, plain),
		Endpoints: berthv1connect.NewEndpointServiceClient(&http.Client{Transport: inNamespace{duplex, c.Namespace}}, base, plain),
		Files:     berthv1connect.NewFileServiceClient(httpClient, base, plain),
		Nodes:     berthv1connect.NewNodeServiceClient(httpClient, base, plain),
		Pools:     berthv1connect.NewPoolServiceClient(httpClient, base, plain),
		Tokens:    berthv1connect.NewTokenServiceClient(httpClient, base, plain),
		transport: transport,
		duplex:    duplex,
	}, nil
}

// inNamespace adds the namespace to each request.
type inNamespace struct {
	next      http.RoundTripper
	namespace string
}

func (n inNamespace) RoundTrip(r *http.Request) (*http.Response, error) {
	if n.namespace != "" {
		r = r.Clone(r.Context())
		r.Header.Set("Berth-Namespace", n.namespace)
	}
	return n.next.RoundTrip(r)
}

// Close closes the connections that are not in use.
func (c *Client) Close() {
	c.transport.CloseIdleConnections()
	c.duplex.CloseIdleConnections()
}
