package gateway

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/endpoints"
)

// STUB
type Config struct {
	Endpoints *endpoints.Service
	Access    *access.Service
	Domain    string
	TLS       *tls.Config
	Log       *slog.Logger
}

// Serve takes a plain TCP listener, and returns nil once the context has ended.
func Serve(ctx context.Context, listener net.Listener, c Config) error { <-ctx.Done(); return nil }
