package pools

import (
	"context"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/store"
)

// STUB
type Service struct {
	Ledger *ledger.Ledger
	Store  *store.Store
	Nodes  *nodes.Registry
}

// Announce gives the connected nodes their pool's requirements.
func (s *Service) Announce(ctx context.Context) error { return nil }
