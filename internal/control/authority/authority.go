package authority

import (
	"context"
	"crypto/tls"

	"github.com/berth/berth/internal/store"
)

// STUB
type Authority struct{}

func Open(ctx context.Context, s *store.Store) (*Authority, error) { return &Authority{}, nil }
func (a *Authority) PEM() string                                   { return "" }

// ServerTLS serves the operator's certificate if certFile is set, and else its own for the domain, the names below it and the listener's addresses.
func (a *Authority) ServerTLS(domain, certFile, keyFile string) (*tls.Config, error) {
	return &tls.Config{}, nil
}
