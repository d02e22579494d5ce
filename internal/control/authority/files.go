package authority

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
)

// Files names the operator's certificate chain and its key, both in PEM.
type Files struct {
	Cert, Key string
	// Domain, if set, is one whose endpoints the certificate must cover.
	Domain string
	Log    *slog.Logger
}

// ServerTLS serves the certificate that the files last held, so a renewal needs no
// restart. One that has expired is only warned of: a server that would not start
// for it could not look after its jobs either.
func (f Files) ServerTLS() (*tls.Config, error) {
	pair := &keyPair{Files: f}
	if err := pair.refresh(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: pair.certificate}, nil
}

type keyPair struct {
	Files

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
		p.Log.Warn("keeping the certificate from before", "error", err)
	}
	return p.current, nil
}

// refresh fails only once for the same contents.
func (p *keyPair) refresh() error {
	certificate, certErr := readPEM(p.Cert)
	key, keyErr := readPEM(p.Key)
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
		return fmt.Errorf("tls-cert %s and tls-key %s must be a certificate chain and its key, in PEM and without a password: %w", p.Cert, p.Key, err)
	}
	if p.Domain != "" && pair.Leaf.VerifyHostname("any-endpoint."+p.Domain) != nil {
		return fmt.Errorf("tls-cert %s is for [%s], but endpoints need *.%s; give a certificate for that, or set domain",
			p.Cert, strings.Join(pair.Leaf.DNSNames, ", "), p.Domain)
	}
	if expiry := pair.Leaf.NotAfter; time.Now().After(expiry) {
		p.Log.Warn("tls-cert has expired, so clients refuse it; put a renewed one in its place", "file", p.Cert, "expired", expiry.Format(time.DateOnly))
	}
	p.current = &pair
	return nil
}

// readPEM drops byte order marks, each of which would hide the block behind it. A
// chain that was joined from several files may have several.
func readPEM(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.ReplaceAll(text, []byte("\uFEFF"), nil), err
}
