package client

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base32"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// tokenPinSize is how much of its authority's hash a token ends with.
const tokenPinSize = 20

// Fingerprint returns "sha256:" and the hash of a certificate, in hexadecimal.
func Fingerprint(certificate *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(certificate.Raw))
}

// parseFingerprint also takes the spelling of openssl. It returns nil for other text.
func parseFingerprint(text string) []byte {
	text = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "sha256:")
	if sum, err := hex.DecodeString(strings.ReplaceAll(text, ":", "")); err == nil && len(sum) == sha256.Size {
		return sum
	}
	return nil
}

// tokenPin returns the PIN of berth_ID_SECRET_PIN, or nil.
func tokenPin(token string) []byte {
	if pin, err := base32.StdEncoding.DecodeString(token[strings.LastIndex(token, "_")+1:]); err == nil && len(pin) == tokenPinSize {
		return pin
	}
	return nil
}

func isPEM(text string) bool { return strings.Contains(text, "-----BEGIN ") }

// An UntrustedError says that a server could not prove who it is. It has been sent
// no credential.
type UntrustedError struct {
	Address string
	// Top is the last certificate that the server showed. For a server without a
	// certificate of the operator's, it is that of the cluster's authority.
	Top *x509.Certificate
	// Foreign says that the server is known to be another than the Config means: it is
	// not of the Authority, or it is of another cluster than the Token.
	Foreign bool
	Err     error
}

func (e *UntrustedError) Error() string {
	return fmt.Sprintf("the server at %s is not trusted: %v", e.Address, e.Err)
}

func (e *UntrustedError) Unwrap() error { return e.Err }

// A trust decides whose word counts for a server.
type trust struct {
	// roots are given in full, and pin is the start of the hash of one that the server shows.
	roots *x509.CertPool
	pin   []byte
	// public allows the authorities of this machine too.
	public bool
}

func newTrust(c Config) (trust, error) {
	switch pin := parseFingerprint(c.Authority); {
	case c.Authority == "":
		return trust{pin: tokenPin(c.Token), public: true}, nil
	case pin != nil:
		return trust{pin: pin}, nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(strings.ReplaceAll(c.Authority, "\uFEFF", ""))) {
		return trust{}, errors.New("the authority is neither a certificate in PEM nor a fingerprint, which is sha256: and 64 hexadecimal digits")
	}
	return trust{roots: roots}, nil
}

// verify checks the chain, which is not empty, that a server has shown.
func (t trust) verify(server address, chain []*x509.Certificate) error {
	options := x509.VerifyOptions{Roots: t.roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, certificate := range chain {
		options.Intermediates.AddCert(certificate)
		if sum := sha256.Sum256(certificate.Raw); t.pin != nil && bytes.HasPrefix(sum[:], t.pin) {
			options.Roots = x509.NewCertPool()
			options.Roots.AddCert(certificate)
		}
	}
	refusal := &UntrustedError{Address: server.String(), Top: chain[len(chain)-1]}
	switch {
	case options.Roots == nil && !t.public:
		refusal.Foreign, refusal.Err = true, errors.New("its certificate is not from the pinned authority")
		return refusal
	case options.Roots == nil && t.pin != nil && isClusterAuthority(refusal.Top):
		refusal.Foreign, refusal.Err = true, errors.New("it is not of the cluster that the token is from")
		return refusal
	case options.Roots == nil:
		options.DNSName = server.host // macOS checks it along with the chain
	}
	verified, err := chain[0].Verify(options)
	// A cluster's own authority vouches for that cluster's servers alone, so any name
	// that leads to one will do: a tunnel's, a forwarded port's or a new one.
	if err == nil && !isClusterAuthority(verified[0][len(verified[0])-1]) {
		err = chain[0].VerifyHostname(server.host)
	}
	if err == nil {
		return nil
	}
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	refusal.Foreign, refusal.Err = unknown && !t.public, err
	return refusal
}

func isClusterAuthority(c *x509.Certificate) bool {
	return c.IsCA && slices.Equal(c.Subject.Organization, []string{"Berth"}) && strings.HasPrefix(c.Subject.CommonName, "Berth authority ")
}
