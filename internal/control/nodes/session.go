package nodes

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/secrets"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

var errClosed = model.Refuse(model.ErrUnavailable, link.ErrBroken)

// A session implements link.Session for one node.
type session struct {
	link.FileSession
	registry *Registry
	node     string
	calls    link.Node
	news     chan struct{}
	// closed ends with the session.
	closed context.Context
	close  context.CancelFunc
	// briefed is only for the one caller of Assignments.
	briefed bool

	mu sync.Mutex // guards the fields below
	// known has the latest generation of each allocation that the node has been
	// or will be given.
	known   map[string]model.Allocation
	pending []model.Allocation
}

func (r *Registry) newSession(node string, calls link.Node) *session {
	s := &session{registry: r, node: node, calls: calls, news: make(chan struct{}, 1), known: map[string]model.Allocation{}}
	s.closed, s.close = context.WithCancel(context.Background())
	s.FileSession = r.Files.Session(s.own)
	s.news <- struct{}{} // the first answer is due even if it is empty
	return s
}

// open takes the node's allocations as they are, and their changes from then on.
func (s *session) open(ctx context.Context) error {
	l := s.registry.Ledger
	context.AfterFunc(s.closed, l.WatchNode(s.node, s.offer))
	return l.View(ctx, func(state *ledger.State) {
		for _, a := range state.OnNode(s.node) {
			s.offer(a)
		}
	})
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

func (s *session) Assignments(ctx context.Context) (link.Assignments, error) {
	whole := !s.briefed
	if brief := s.registry.Brief; whole && brief != nil && s.node != s.registry.Own {
		if err := brief(ctx, s.node); err != nil {
			return link.Assignments{}, err
		}
	}
	select {
	case <-ctx.Done():
		return link.Assignments{}, ctx.Err()
	case <-s.closed.Done():
	case <-s.news:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Err() != nil {
		return link.Assignments{}, errClosed
	}
	assignments := link.Assignments{Allocations: s.pending, Whole: whole}
	s.pending, s.briefed = nil, true
	return assignments, nil
}

// own returns one of the node's unreleased allocations.
func (s *session) own(id string) (model.Allocation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, ok := s.known[id]
	switch {
	case s.closed.Err() != nil:
		return model.Allocation{}, errClosed
	case !ok:
		return a, notYours(s.node, id)
	}
	return a, nil
}

// commit lets nothing of a session's take effect after that has been closed: the
// next one has been told of a state without it.
func (s *session) commit(ctx context.Context, decision ledger.Decision) error {
	return s.registry.Ledger.Commit(ctx, func(state *ledger.State, now time.Time) (model.Changes, error) {
		if s.closed.Err() != nil {
			return model.Changes{}, errClosed
		}
		return decision(state, now)
	})
}

func (s *session) Plan(ctx context.Context, allocation string) (*model.Plan, error) {
	a, err := s.own(allocation)
	if err != nil {
		return nil, err
	}
	plan, err := s.registry.Plan(ctx, a.Owner)
	if err != nil {
		return nil, err
	}
	if imports := s.registry.Imports; imports != nil {
		plan.Imports = imports.ForPlan(a.Namespace, plan)
	}
	return secrets.Deliver(ctx, s.registry.Store, plan)
}

func (s *session) Report(ctx context.Context, report model.Report) error {
	return s.commit(ctx, Record(s.node, report))
}

// Renew needs no record: a node is lost only a whole grace period after its session has closed.
func (s *session) Renew(ctx context.Context, allocation string) (length time.Duration, err error) {
	err = s.commit(ctx, func(state *ledger.State, _ time.Time) (model.Changes, error) {
		if a := state.Allocations[allocation]; a.Node != s.node || a.Status.Phase >= model.AllocationFinished {
			return model.Changes{}, link.ErrStale
		}
		length = lease(state.Nodes[s.node])
		return model.Changes{}, nil
	})
	return length, err
}

func (s *session) Close() {
	s.close()
	s.registry.uninstall(s)
}
