package nodes

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// parallelCalls bounds the nodes that Each keeps busy.
const parallelCalls = 32

// A Member is a connected node.
type Member struct {
	model.Node
	Calls link.Node
}

// Connected returns the connected nodes by name, or only the one that is named. For
// that one it fails with model.ErrNotFound, or model.ErrConflict if it is away.
func (r *Registry) Connected(ctx context.Context, only string) (connected []Member, _ error) {
	if only != "" {
		node, err := r.Get(ctx, only)
		if err != nil {
			return nil, err
		}
		calls, err := r.Node(only)
		if err != nil {
			return nil, model.Refuse(model.ErrConflict, fmt.Errorf("node %s is not connected; see `berth node ls`", only))
		}
		return []Member{{node.Node, calls}}, nil
	}
	summary, err := r.Summarize(ctx)
	for _, node := range summary.Nodes {
		if calls, err := r.Node(node.ID); err == nil {
			connected = append(connected, Member{node.Node, calls})
		}
	}
	return connected, err
}

// Each calls do for all members, several at a time and each for at most patience. It
// returns their failures, which name the node unless there is only the server's own.
func Each(ctx context.Context, members []Member, patience time.Duration, do func(ctx context.Context, i int, m Member) error) (failures []error) {
	errs := make([]error, len(members))
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for i, m := range members {
		calls.Go(func() error {
			call, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			if errs[i] = do(call, i, m); errs[i] != nil && call.Err() != nil && ctx.Err() == nil {
				errs[i] = fmt.Errorf("it did not answer within %s", patience)
			}
			return nil
		})
	}
	_ = calls.Wait() // none returns an error
	for i, err := range errs {
		switch {
		case err != nil && members[i].ID == model.LocalNode && len(members) == 1:
			failures = append(failures, err)
		case err != nil:
			failures = append(failures, fmt.Errorf("node %s: %w", members[i].ID, err))
		}
	}
	return failures
}
