package authority

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"

	"github.com/berth/berth/internal/link"
)

// Fingerprint pins the authority in a token.
func (a *Authority) Fingerprint() string { return link.Fingerprint(a.root.Certificate[0]) }

// NodeCertificate signs a node's public key. The certificate is good for a client
// only, so no node can pass for a server.
func (a *Authority) NodeCertificate(name string, key []byte, life time.Duration) ([]byte, error) {
	public, err := x509.ParsePKIXPublicKey(key)
	if err != nil {
		return nil, fmt.Errorf("read the node's public key: %w", err)
	}
	now := a.now()
	return x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Berth"}, OrganizationalUnit: []string{"nodes"}, CommonName: name},
		// Only servers check it, and their clocks differ little.
		NotBefore: now.Add(-min(life/10, time.Hour)), NotAfter: now.Add(life),
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, a.root.Leaf, public, a.root.PrivateKey)
}

// LinkTLS is for the connections of nodes, which trust this authority alone, whatever
// certificate the operator gives to browsers. A machine that joins has none to show.
func (a *Authority) LinkTLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(a.root.Leaf)
	leaves := &mint{authority: a}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: roots, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return leaves.leaf(link.ServerName, []string{link.ServerName}, nil)
		},
	}
}
