package link

import (
	"context"

	"github.com/berth/berth/internal/model"
)

// Stockist keeps a node supplied with what its pool requires.
type Stockist interface {
	// Require replaces the node's requirements, and has it check each of them and
	// read the market's list anew. It waits for none of that.
	Require(ctx context.Context, pool model.Pool) error
	Stock(ctx context.Context) (model.Stock, error)
	// Prune deletes the images and the downloads that are neither required
	// nor in use.
	Prune(ctx context.Context) (model.Pruned, error)
}
