package authority

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
)

// A keyPair is the operator's certificate, as its files last held a usable one.
type keyPair struct {
	domain, certFile, keyFile string
	now                       func() time.Time

	mu      sync.Mutex // guards the fields below
	current *tls.Certificate
	// read is what the files held at the last look, usable or not.
	read [2]string
}

// certificate reads the files for each handshake, which costs far more than that.
func (p *keyPair) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.refresh(); err != nil {
		// A renewal replaces two files, and not both at once.
		slog.Warn("keeping the certificate from before", "error", err)
	}
	return p.current, nil
}

// refresh fails only once for the same contents.
func (p *keyPair) refresh() error {
	certificate, certErr := os.ReadFile(p.certFile)
	key, keyErr := os.ReadFile(p.keyFile)
	read := [2]string{string(certificate), string(key)}
	if p.current != nil && read == p.read {
		return nil
	}
	p.read = read
	if certErr != nil {
		return fmt.Errorf("tls-cert: %w", certErr)
	}
	if keyErr != nil {
		return fmt.Errorf("tls-key: %w", keyErr)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return fmt.Errorf("tls-cert %s and tls-key %s must be a certificate chain and its key, in PEM: %w", p.certFile, p.keyFile, err)
	}
	switch leaf := pair.Leaf; {
	case p.now().After(leaf.NotAfter):
		return fmt.Errorf("tls-cert %s expired on %s; renew it, or leave it out to use Berth's own authority", p.certFile, leaf.NotAfter.Format(time.DateOnly))
	case leaf.VerifyHostname("any-endpoint."+p.domain) != nil:
		return fmt.Errorf("tls-cert %s is for [%s] and not for *.%s; set domain to the one that it is for", p.certFile, strings.Join(leaf.DNSNames, ", "), p.domain)
	}
	p.current = &pair
	return nil
}
