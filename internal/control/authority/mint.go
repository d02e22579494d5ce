package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"strings"
	"sync"
	"time"
)

const (
	leafLife = 30 * 24 * time.Hour
	// maxLeaves bounds the cache, since strangers choose the names.
	maxLeaves = 1024
	maxLabel  = 63
)

// A mint signs a certificate for each name as it is asked for: clients refuse a
// wildcard directly below a top-level name, such as *.localhost. All have one key,
// so a new name costs one signature.
type mint struct {
	authority *Authority
	domain    string
	// names and addresses are the server's own.
	names     []string
	addresses []net.IP

	mu     sync.Mutex // guards the fields below
	key    *ecdsa.PrivateKey
	leaves map[string]*tls.Certificate
}

func (m *mint) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	name := strings.ToLower(hello.ServerName)
	if label, ok := strings.CutSuffix(name, "."+m.domain); ok && isLabel(label) {
		return m.leaf(name, []string{name}, nil)
	}
	// A client that dials an address sends no name.
	name, addresses := "", append([]net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, m.addresses...)
	if local, ok := hello.Conn.LocalAddr().(*net.TCPAddr); ok {
		name, addresses = "@"+local.IP.String(), append(addresses, local.IP)
	}
	return m.leaf(name, append([]string{m.domain, "localhost"}, m.names...), addresses)
}

func isLabel(s string) bool {
	return s != "" && len(s) <= maxLabel && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

func (m *mint) leaf(id string, names []string, addresses []net.IP) (_ *tls.Certificate, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.authority.now()
	if leaf := m.leaves[id]; leaf != nil && now.Before(leaf.Leaf.NotAfter.Add(-leafLife/2)) {
		return leaf, nil
	}
	if m.key == nil {
		if m.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
			return nil, err
		}
	}
	root := m.authority.root
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"Berth"}},
		DNSNames: names, IPAddresses: addresses,
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(leafLife),
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, root.Leaf, m.key.Public(), root.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf := &tls.Certificate{Certificate: [][]byte{der, root.Certificate[0]}, PrivateKey: m.key}
	if leaf.Leaf, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	if m.leaves == nil || len(m.leaves) >= maxLeaves {
		m.leaves = map[string]*tls.Certificate{}
	}
	m.leaves[id] = leaf
	return leaf, nil
}
