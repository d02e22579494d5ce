package endpoints

import (
	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/store"
)

// STUB
type Service struct {
	Ledger *ledger.Ledger
	Store  *store.Store
	Jobs   *jobs.Service
	Nodes  *nodes.Registry
}
