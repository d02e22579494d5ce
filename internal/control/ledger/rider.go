package ledger

import (
	"context"
	"time"

	"github.com/berth/berth/internal/model"
)

// A Rider adds records, such as the audit trail's, to what a decision changes. They
// are then durable exactly if that is, and cost no commit of their own.
type Rider func(decided *model.Changes)

type riderKey struct{}

// WithRider returns a context that shows the rider each decision that is committed in
// it and changes something.
func WithRider(ctx context.Context, rider Rider) context.Context {
	return context.WithValue(ctx, riderKey{}, rider)
}

func withRiderOf(ctx context.Context, decision Decision) Decision {
	rider, ok := ctx.Value(riderKey{}).(Rider)
	if !ok {
		return decision
	}
	return func(s *State, now time.Time) (model.Changes, error) {
		changes, err := decision(s, now)
		if err == nil && !changes.Empty() {
			rider(&changes)
		}
		return changes, err
	}
}
