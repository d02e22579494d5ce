package outbound

import (
	"crypto/x509"
	"errors"
	"net/http"
)

// STUB
var ErrRefused = errors.New("refused")

type Config struct {
	// Allow has the ranges or single addresses that users' URLs may lead to although they are private.
	Allow []string
	// CAFiles hold authorities to trust beside the system's.
	CAFiles []string
}
type Policy struct{}

func New(c Config) (*Policy, error) { return &Policy{}, nil }

// Client is for URLs that users supply.
func (p *Policy) Client() *http.Client { return &http.Client{} }

// OperatorClient is for a URL that the operator set: that URL's host may have any address, while redirects elsewhere follow the rule.
func (p *Policy) OperatorClient(url string) *http.Client { return &http.Client{} }

// Roots is nil if there are no CAFiles.
func (p *Policy) Roots() *x509.CertPool { return nil }

// Redact drops a URL's user, password, query and fragment.
func Redact(url string) string { return "" }
