package link

import (
	"context"

	"github.com/berth/berth/internal/model"
)

// Stockist keeps a node supplied with what its pool requires.
type Stockist interface {
	// Require replaces the node's requirements. It does not wait for any fetch.
	Require(ctx context.Context, pool model.Pool) error
	Stock(ctx context.Context) (model.Stock, error)
}
