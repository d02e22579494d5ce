package images

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

const (
	// parallelNodes bounds the nodes that one call keeps busy.
	parallelNodes = 32
	// answerPatience is how long a node has for a question, and noHurry is for work.
	answerPatience = 10 * time.Second
	noHurry        = 24 * time.Hour
)

// A member is a connected node.
type member struct {
	model.Node
	images link.Images
}

// members returns the connected nodes by name, or the one that is named.
func (s *Service) members(ctx context.Context, only string) (connected []member, _ error) {
	if only != "" {
		node, err := s.Nodes.Get(ctx, only)
		if err != nil {
			return nil, err
		}
		calls, err := s.Nodes.Node(only)
		if err != nil {
			return nil, model.Refuse(model.ErrConflict, fmt.Errorf("node %s is not connected; see `berth node ls`", only))
		}
		return []member{{node.Node, calls}}, nil
	}
	summary, err := s.Nodes.Summarize(ctx)
	for _, node := range summary.Nodes {
		if calls, err := s.Nodes.Node(node.ID); err == nil {
			connected = append(connected, member{node.Node, calls})
		}
	}
	return connected, err
}

// each calls do for all members, several at a time, and returns their failures.
func each(ctx context.Context, members []member, patience time.Duration, do func(ctx context.Context, i int, m member) error) (failures []error) {
	errs := make([]error, len(members))
	var calls errgroup.Group
	calls.SetLimit(parallelNodes)
	for i, m := range members {
		calls.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			errs[i] = do(ctx, i, m)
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
