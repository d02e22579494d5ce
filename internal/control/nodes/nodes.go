// Package nodes is the server's end of the node link. It hands out
// assignments, records reports, and finds a task's log wherever it is.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/berth/berth/internal/control/files"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

const cleanUpPatience = 30 * time.Second

// A Registry knows the connected nodes. It implements link.Server.
type Registry struct {
	ledger  *ledger.Ledger
	store   *store.Store
	logs    blob.Dir
	files   *files.Service
	ingress model.Ingress

	mu       sync.Mutex // guards sessions
	sessions map[string]*session
}

// NewRegistry returns a registry that keeps finished logs in logs.
func NewRegistry(l *ledger.Ledger, s *store.Store, logs blob.Dir, f *files.Service, ingress model.Ingress) *Registry {
	return &Registry{ledger: l, store: s, logs: logs, files: f, ingress: ingress, sessions: map[string]*session{}}
}

// Connect implements link.Server.
func (r *Registry) Connect(ctx context.Context, node model.Node, calls link.Node) (link.Session, error) {
	if err := r.ledger.Commit(ctx, Register(node)); err != nil {
		return nil, fmt.Errorf("register node %s: %w", node.ID, err)
	}
	s, err := r.open(ctx, node.ID, calls)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sessions[node.ID] = s
	return s, nil
}

// Plan returns a job's plan, with the ingress that its endpoints have now.
func (r *Registry) Plan(ctx context.Context, job string) (*model.Plan, error) {
	plan, err := r.store.Plan(ctx, job)
	if err == nil {
		plan.Ingress = r.ingress
	}
	return plan, err
}

// Dial connects to a TCP port of one of an allocation's running tasks.
func (r *Registry) Dial(ctx context.Context, a model.Allocation, task int, port uint16) (net.Conn, error) {
	node, err := r.node(a.Node)
	if err != nil {
		return nil, err
	}
	return node.Dial(ctx, a.ID, task, port)
}

// Local returns the server's own node.
func (r *Registry) Local() (link.Node, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.sessions {
		return s.calls, nil
	}
	return nil, model.Refuse(model.ErrUnavailable, errors.New("no node is connected"))
}

// Stockist returns what keeps a node supplied.
func (r *Registry) Stockist(node string) (link.Stockist, error) { return r.node(node) }

// A Summary is the cluster at a glance.
type Summary struct {
	Nodes []Usage
	// Jobs counts those that have not ended, and Allocations those that have
	// not been released. Finished ones among those are being cleaned up.
	Jobs, Allocations, Finished int
}

// Usage is a node with its books.
type Usage struct {
	model.Node
	Booked model.Resources
	// GPUHolders has the job of each card that is taken.
	GPUHolders map[string]string
}

// Summarize returns the cluster's summary.
func (r *Registry) Summarize(ctx context.Context) (summary Summary, err error) {
	err = r.ledger.View(ctx, func(s *ledger.State) {
		summary.Jobs, summary.Allocations = len(s.Jobs), len(s.Allocations)
		for _, a := range s.Allocations {
			if a.Status.Phase == model.AllocationFinished {
				summary.Finished++
			}
		}
		for _, node := range s.Nodes {
			summary.Nodes = append(summary.Nodes, Usage{node, s.Index.Booked(node.ID), s.Index.Holders(node.ID)})
		}
	})
	return summary, err
}

// AwaitCleanUp gives the nodes a little while to release what has finished, so
// that its images are free and a server that stops leaves little to the next.
func (r *Registry) AwaitCleanUp(ctx context.Context) {
	for deadline := time.Now().Add(cleanUpPatience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if summary, err := r.Summarize(ctx); err != nil || summary.Finished == 0 {
			return
		}
	}
}

func (r *Registry) node(id string) (link.Node, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s, ok := r.sessions[id]; ok {
		return s.calls, nil
	}
	return nil, model.Refuse(model.ErrUnavailable, fmt.Errorf("node %s is not connected", id))
}
