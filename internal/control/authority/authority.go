// Package authority gives the server's listeners their certificates: the
// operator's, or ones signed by the cluster's own authority, whose key is sealed
// in the store and never leaves the server.
package authority

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/store"
)

const (
	authorityLife = 20 * 365 * 24 * time.Hour
	// clockSkew is how far a client's clock may be behind.
	clockSkew = 24 * time.Hour
)

// An Authority is the cluster's certificate authority.
type Authority struct {
	root tls.Certificate
	now  func() time.Time
}

// Open returns the cluster's authority, and makes it on first use.
func Open(ctx context.Context, s *store.Store) (*Authority, error) {
	stored, err := s.Key(ctx, "authority", newRoot)
	if err != nil {
		return nil, err
	}
	root, err := tls.X509KeyPair(stored, stored)
	if err != nil {
		return nil, fmt.Errorf("read the certificate authority: %w", err)
	}
	return &Authority{root: root, now: time.Now}, nil
}

// newRoot returns a certificate and its key as PEM, to be stored as one.
func newRoot() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		// Trust stores find an authority by its name, and may hold several clusters'.
		Subject:   pkix.Name{Organization: []string{"Berth"}, CommonName: "Berth authority " + rand.Text()[:8]},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return slices.Concat(encode("CERTIFICATE", certificate), encode("PRIVATE KEY", private)), err
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// PEM returns the certificate that clients must trust.
func (a *Authority) PEM() string { return string(encode("CERTIFICATE", a.root.Certificate[0])) }

// ServerTLS serves certificates of this authority's for the domain, the names
// directly below it, the address that was dialled and the advertised ones, which
// are HOST:PORT. Each comes with the authority's own, for clients that pin it.
func (a *Authority) ServerTLS(domain string, advertised ...string) *tls.Config {
	m := &mint{authority: a, domain: domain}
	for _, address := range advertised {
		host, _, _ := net.SplitHostPort(address)
		if ip := net.ParseIP(host); ip != nil {
			m.addresses = append(m.addresses, ip)
		} else if host != "" {
			m.names = append(m.names, strings.ToLower(host))
		}
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: m.certificate}
}

// ClusterTLS is ServerTLS for addresses that change: whoever dials a standby is
// answered by the active server.
func (a *Authority) ClusterTLS(domain string, addresses link.Addresses) *tls.Config {
	var mu sync.Mutex // guards known and current
	known := addresses.Now()
	current := a.ServerTLS(domain, known...)
	config := current.Clone()
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if now := addresses.Now(); !slices.Equal(now, known) {
			known, current = now, a.ServerTLS(domain, now...)
		}
		return current.GetCertificate(hello)
	}
	return config
}
