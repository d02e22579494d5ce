package remote

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/berth/berth/internal/link"
)

// An Identity is what a node keeps in order to connect, with keys and certificates
// in DER. Its JSON is stored.
type Identity struct {
	Key []byte `json:"key"`
	// The rest is empty until the node has joined.
	Name        string   `json:"name,omitempty"`
	Certificate []byte   `json:"certificate,omitempty"`
	Authority   []byte   `json:"authority,omitempty"`
	Addresses   []string `json:"addresses,omitempty"`
	// Dial, if set, stands in for a TCP connection to any address.
	Dial func(context.Context) (net.Conn, error) `json:"-"`
}

// NewIdentity returns one that has only a key. Store it before Join, so that a
// join whose answer was lost can be repeated.
func NewIdentity() (Identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Identity{}, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return Identity{Key: der}, err
}

// Validity returns when the certificate is to be replaced and when it expires. Both
// are in the past if there is none.
func (id Identity) Validity() (renew, expire time.Time) {
	certificate, err := x509.ParseCertificate(id.Certificate)
	if err != nil {
		return time.Time{}, time.Time{}
	}
	return certificate.NotAfter.Add(-certificate.NotAfter.Sub(certificate.NotBefore) / 2), certificate.NotAfter
}

// Join makes the machine a member, and returns its identity as such. The request's
// Secret and Key are filled in.
func (id Identity) Join(ctx context.Context, invitation link.Invitation, request link.JoinRequest) (Identity, error) {
	key, err := x509.ParseECPrivateKey(id.Key)
	if err == nil {
		request.Key, err = x509.MarshalPKIXPublicKey(key.Public())
	}
	if err != nil {
		return id, fmt.Errorf("read the node's key: %w", err)
	}
	request.Secret = invitation.Secret
	_, conn, answer, err := id.reach(ctx, invitation.Addresses, tlsConfig(invitation.Authority, nil), greeting{Join: &request}, refused)
	if err != nil {
		return id, err
	}
	defer conn.Close()
	chain := conn.ConnectionState().PeerCertificates
	id.Name, id.Certificate, id.Authority = request.Name, answer.Certificate, chain[len(chain)-1].Raw
	id.Addresses = merge(invitation.Addresses, answer.Addresses)
	return id, nil
}

// merge keeps addresses that the server no longer names, a few of them: one of
// those may be the only one that leads to it from here.
func merge(known, announced []string) []string {
	const most = 16
	var all []string
	for _, address := range slices.Concat(announced, known) {
		if !slices.Contains(all, address) && len(all) < most {
			all = append(all, address)
		}
	}
	return all
}

func (id Identity) tlsConfig() (*tls.Config, error) {
	key, err := x509.ParseECPrivateKey(id.Key)
	if err != nil {
		return nil, fmt.Errorf("read the node's key: %w", err)
	}
	return tlsConfig(link.Fingerprint(id.Authority), []tls.Certificate{{Certificate: [][]byte{id.Certificate}, PrivateKey: key}}), nil
}

// tlsConfig trusts only the authority with this fingerprint, whose certificate the
// server sends along with its own.
func tlsConfig(authority string, own []tls.Certificate) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{Protocol}, ServerName: link.ServerName, Certificates: own,
		InsecureSkipVerify: true, // in favour of VerifyConnection
		VerifyConnection: func(state tls.ConnectionState) error {
			chain := state.PeerCertificates
			if root := chain[len(chain)-1]; link.Fingerprint(root.Raw) == authority {
				roots := x509.NewCertPool()
				roots.AddCert(root)
				_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: link.ServerName})
				return err
			}
			return errors.New("what answers there is not this cluster's server; a proxy in between must pass TLS through")
		},
	}
}
