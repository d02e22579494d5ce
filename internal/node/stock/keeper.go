package stock

import (
	"context"
	"log/slog"

	"github.com/berth/berth/internal/image"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/download"
	"github.com/berth/berth/internal/outbound"
)

// STUB
// Holder is the name under which a keeper holds images and downloads.
const Holder = "pool"

type Config struct {
	Dir       string
	Images    *image.Store
	Downloads *download.Cache
	Outbound  *outbound.Policy
	// MinFreeDisk is the free space, in bytes, below which caches are evicted. Zero means the default.
	MinFreeDisk int64
	Log         *slog.Logger
}

// Keeper implements link.Stockist.
type Keeper struct{}

func Open(c Config) (*Keeper, error)                                 { return &Keeper{}, nil }
func (k *Keeper) Run(ctx context.Context)                            {}
func (k *Keeper) Require(ctx context.Context, pool model.Pool) error { return nil }
func (k *Keeper) Stock(ctx context.Context) (model.Stock, error)     { return model.Stock{}, nil }
