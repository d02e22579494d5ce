package nodes

import (
	"context"
	"slices"
	"sync"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// A session implements link.Session for one node.
type session struct {
	link.FileSession
	registry *Registry
	node     string
	calls    link.Node
	unwatch  func()
	news     chan struct{}

	mu sync.Mutex // guards the fields below
	// known has the latest generation of each allocation that the node has been
	// or will be given.
	known   map[string]model.Allocation
	pending []model.Allocation
}

func (r *Registry) open(ctx context.Context, node string, calls link.Node) (*session, error) {
	s := &session{registry: r, node: node, calls: calls, news: make(chan struct{}, 1), known: map[string]model.Allocation{}}
	s.FileSession = r.files.Session(s.own)
	s.news <- struct{}{} // the first answer is due even if it is empty
	s.unwatch = r.ledger.WatchNode(node, s.offer)
	err := r.ledger.View(ctx, func(state *ledger.State) {
		for _, a := range state.Allocations {
			if a.Node == node {
				s.offer(a)
			}
		}
	})
	if err != nil {
		s.unwatch()
		return nil, err
	}
	return s, nil
}

func (s *session) offer(a model.Allocation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.Status.Phase == model.AllocationReleased {
		delete(s.known, a.ID)
		s.pending = slices.DeleteFunc(s.pending, func(p model.Allocation) bool { return p.ID == a.ID })
		return
	}
	if a.Generation <= s.known[a.ID].Generation {
		return
	}
	s.known[a.ID] = a
	s.pending = append(s.pending, a)
	select {
	case s.news <- struct{}{}:
	default:
	}
}

func (s *session) Assignments(ctx context.Context) ([]model.Allocation, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-s.news:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	assignments := s.pending
	s.pending = nil
	return assignments, nil
}

// own returns one of the node's unreleased allocations.
func (s *session) own(id string) (model.Allocation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, ok := s.known[id]
	if !ok {
		return a, notYours(s.node, id)
	}
	return a, nil
}

func (s *session) Plan(ctx context.Context, allocation string) (*model.Plan, error) {
	a, err := s.own(allocation)
	if err != nil {
		return nil, err
	}
	return s.registry.Plan(ctx, a.Owner)
}

func (s *session) Report(ctx context.Context, report model.Report) error {
	return s.registry.ledger.Commit(ctx, Record(s.node, report))
}

func (s *session) Close() {
	s.unwatch()
	r := s.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[s.node] == s {
		delete(r.sessions, s.node)
	}
}
