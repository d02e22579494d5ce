package authority

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base32"
	"errors"
	"fmt"
	"time"
)

const (
	minRSABits = 2048
	// pinSize is in bytes, and known to clients.
	pinSize = 20
)

// PrincipalCertificate signs a principal's public key. Its subject is for people to
// read, and is no node's: who holds it is told from its fingerprint.
func (a *Authority) PrincipalCertificate(name string, key []byte, expires time.Time) ([]byte, error) {
	public, err := x509.ParsePKIXPublicKey(key)
	if err != nil {
		return nil, errors.New("the public key is not in PKIX DER form")
	}
	if r, ok := public.(*rsa.PublicKey); ok && r.N.BitLen() < minRSABits {
		return nil, fmt.Errorf("an RSA key needs at least %d bits", minRSABits)
	}
	return x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Berth"}, OrganizationalUnit: []string{"principals"}, CommonName: "principal " + name},
		NotBefore: a.now().Add(-clockSkew), NotAfter: expires,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, a.root.Leaf, public, a.root.PrivateKey)
}

// AskingPrincipals returns a server's configuration that also asks for a certificate of
// this authority's. The handshake proves only that the client has the certificate's key:
// one that is not valid gets an answer in words, once its fingerprint is looked up.
func (a *Authority) AskingPrincipals(server *tls.Config) *tls.Config {
	asking := server.Clone()
	asking.ClientAuth, asking.ClientCAs = tls.RequestClientCert, x509.NewCertPool()
	asking.ClientCAs.AddCert(a.root.Leaf)
	return asking
}

// Pin is the end of every token: the start of the hash of the authority's certificate.
func (a *Authority) Pin() string {
	sum := sha256.Sum256(a.root.Certificate[0])
	return base32.StdEncoding.EncodeToString(sum[:pinSize])
}
