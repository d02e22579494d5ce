package nosana

import (
	"context"
	"log/slog"
	"net"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/control/nodes"
)

// STUB
type Config struct {
	Jobs   *jobs.Service
	Nodes  *nodes.Registry
	Access *access.Service
	// Address is the node's public key, in base58.
	Address string
	Version string
	// OwnerKeys are the base58 keys whose signed headers are accepted.
	OwnerKeys []string
	Log       *slog.Logger
}

// CheckKey explains what is wrong with an owner's key.
func CheckKey(key string) error { return nil }

// Serve returns nil once the context has ended.
func Serve(ctx context.Context, listener net.Listener, c Config) error { <-ctx.Done(); return nil }
