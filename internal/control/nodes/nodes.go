// Package nodes is the server's end of the node link. It admits machines, hands
// out assignments, records reports, gives up on nodes that stay silent, and finds
// a task's log wherever it is.
//
// A node has one session at a time, and through it reaches only its own allocations.
package nodes

import (
	"context"
	"fmt"
	"log/slog"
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

// pingPatience is how long a node's earlier session has to show that it is alive.
const pingPatience = 3 * time.Second

// Config is what a Registry works with.
type Config struct {
	Ledger *ledger.Ledger
	Store  *store.Store
	// Blobs keeps the logs of finished tasks, among other things.
	Blobs   blob.Store
	Files   *files.Service
	Ingress model.Ingress
	// Imports may be nil if no node asks for one.
	Imports Imports
	// Own is the name of the node inside this server, if it has one.
	Own string
	// Deaf says that no other node can reach this server.
	Deaf bool
	// Grace is how long a node may be silent before its work is given up.
	Grace time.Duration
	// Brief, if set, is called for each session of another node before its first assignments. An
	// error ends the session.
	Brief func(ctx context.Context, node string) error
	Log   *slog.Logger
}

// A Registry knows the connected nodes. It implements link.Server.
type Registry struct {
	Config
	reviewDue chan struct{}
	// unwantedLogs has the ids that ForgoLogs was given.
	unwantedLogs sync.Map

	mu       sync.Mutex // guards sessions
	sessions map[string]*session
}

// NewRegistry returns a registry, which notices silence while Run does.
func NewRegistry(c Config) *Registry {
	return &Registry{Config: c, reviewDue: make(chan struct{}, 1), sessions: map[string]*session{}}
}

// Connect implements link.Server.
func (r *Registry) Connect(ctx context.Context, node model.Node, calls link.Node) (link.Session, error) {
	earlier := r.session(node.ID)
	if earlier != nil {
		if err := checkMember(ctx, r.Ledger, node.ID, node.Key); err != nil {
			return nil, err
		}
		pinging, cancel := context.WithTimeout(ctx, pingPatience)
		defer cancel()
		if earlier.calls.Ping(pinging) == nil {
			return nil, twin(node.ID)
		}
		earlier.Close()
	}
	s := r.newSession(node.ID, calls)
	// One decision, so that neither a review nor a removal comes in between.
	err := r.Ledger.Commit(ctx, func(state *ledger.State, now time.Time) (model.Changes, error) {
		changes, err := Register(node, r.Grace)(state, now)
		if err == nil && !r.install(s) {
			err = twin(node.ID)
		}
		return changes, err
	})
	if err == nil {
		err = s.open(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func twin(node string) error {
	return model.Refuse(model.ErrConflict, fmt.Errorf("another agent is connected as node %s; a copy of a machine must join with an empty BERTH_HOME", node))
}

func (r *Registry) install(s *session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[s.node] != nil {
		return false
	}
	r.sessions[s.node] = s
	return true
}

func (r *Registry) uninstall(s *session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[s.node] == s {
		delete(r.sessions, s.node)
		r.requestReview()
	}
}

func (r *Registry) session(node string) *session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sessions[node]
}

// Node returns a connected node, or model.ErrUnavailable.
func (r *Registry) Node(name string) (link.Node, error) {
	if s := r.session(name); s != nil {
		return s.calls, nil
	}
	return nil, model.Refuse(model.ErrUnavailable, fmt.Errorf("node %s is not connected; see `berth node ls`", name))
}

// Plan returns a job's plan, with the ingress that its endpoints have now.
func (r *Registry) Plan(ctx context.Context, job string) (*model.Plan, error) {
	plan, err := r.Store.Plan(ctx, job)
	if err == nil {
		plan.Ingress = r.Ingress
	}
	return plan, err
}

// Dial connects to a TCP port of one of an allocation's running tasks.
func (r *Registry) Dial(ctx context.Context, a model.Allocation, task int, port uint16) (net.Conn, error) {
	node, err := r.Node(a.Node)
	if err != nil {
		return nil, err
	}
	return node.Dial(ctx, a.ID, task, port)
}
