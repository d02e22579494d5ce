package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"
)

// Config says how to reach a server.
type Config struct {
	// URL is the socket of a server on this machine, as "unix:///path/berth.sock", or
	// the addresses of a cluster's servers with commas between them. An address is
	// HOST:PORT, HOST for port 8443, or an https URL. Whichever answers is used.
	URL string
	// Token or Certificate says who calls. A socket needs neither.
	Token       string
	Certificate *tls.Certificate
	// Authority is the only one that may vouch for the servers: its certificate in PEM,
	// or its Fingerprint. Without it that may be the cluster's own, if the Token is
	// from that cluster, or any that this machine trusts.
	Authority string
	// Namespace is what calls are about. If it is empty, that is "default", or the only
	// namespace in which the caller has a role.
	Namespace string

	// Patience is how long the Client's own methods wait for a server that they have
	// lost. Zero means a minute.
	Patience time.Duration
	// Waiting, if set, is told once of each such wait that lasts.
	Waiting func(cause error)
	// Dial, if set, makes the connections in place of URL. They get no TLS.
	Dial func(ctx context.Context) (net.Conn, error)
}

// ConfigFromEnv reads the variables that the berth command reads: BERTH_SERVER for
// the URL, BERTH_TOKEN, BERTH_NAMESPACE, and BERTH_CA for the Authority, which may
// also name a file.
func ConfigFromEnv() (Config, error) {
	c := Config{URL: os.Getenv("BERTH_SERVER"), Token: strings.TrimSpace(os.Getenv("BERTH_TOKEN")), Namespace: os.Getenv("BERTH_NAMESPACE")}
	if c.URL == "" {
		return c, errors.New("BERTH_SERVER is not set; set it to a server's address, or to the URL that `berth server status` prints")
	}
	if c.Authority = os.Getenv("BERTH_CA"); c.Authority != "" && !isPEM(c.Authority) && parseFingerprint(c.Authority) == nil {
		text, err := os.ReadFile(c.Authority)
		if err != nil {
			return c, fmt.Errorf("BERTH_CA is neither a fingerprint nor a file that can be read: %w", err)
		}
		c.Authority = string(text)
	}
	return c, nil
}
