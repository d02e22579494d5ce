// Package agent is a node: it connects to the server, gives each allocation a
// runner, and answers the server's calls. Stopping it stops no task.
package agent

import (
	"context"
	"iter"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/runner"
)

// Connect opens the link. Once it has returned, the server can place work here.
func (a *Agent) Connect(ctx context.Context, server link.Server) (link.Session, error) {
	return server.Connect(ctx, a.node, a)
}

// Run serves a session's assignments until the context ends.
func (a *Agent) Run(ctx context.Context, session link.Session) error {
	var (
		mu      sync.Mutex // guards runners
		runners = map[string]*runner.Runner{}
		running sync.WaitGroup
	)
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() { a.stock.Run(ctx) })
	for first := true; ; first = false {
		assignments, err := session.Assignments(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		if first {
			a.discardStrays(assignments)
		}
		mu.Lock()
		for _, allocation := range assignments {
			if r, ok := runners[allocation.ID]; ok {
				r.Update(allocation)
				continue
			}
			r := runner.New(a.host, session, allocation)
			runners[allocation.ID] = r
			running.Go(func() {
				r.Run(ctx)
				mu.Lock()
				defer mu.Unlock()
				delete(runners, allocation.ID)
			})
		}
		mu.Unlock()
	}
}

// discardStrays removes what belongs to allocations that are not this node's.
// One that cannot be removed does not keep the others from running.
func (a *Agent) discardStrays(assigned []model.Allocation) {
	found := slices.Concat(a.host.Network.Networks(), a.host.Images.Holders(), a.host.Downloads.Holders(), a.host.Files.Holders())
	entries, _ := os.ReadDir(a.host.Dir)
	for _, entry := range entries {
		found = append(found, entry.Name())
	}
	handled := map[string]bool{}
	for _, allocation := range assigned {
		handled[allocation.ID] = true
	}
	for _, id := range found {
		if handled[id] {
			continue
		}
		handled[id] = true
		if err := a.host.Discard(id); err != nil {
			a.host.Log.Error("cannot remove a stray allocation", "allocation", id, "error", err)
		}
	}
}

// ReadLog implements link.Node.
func (a *Agent) ReadLog(ctx context.Context, request model.LogRequest) iter.Seq2[model.LogChunk, error] {
	return a.host.ReadLog(ctx, request)
}

// Dial implements link.Node.
func (a *Agent) Dial(ctx context.Context, allocation string, task int, port uint16) (net.Conn, error) {
	return a.host.Network.Dial(ctx, allocation, task, port)
}

// HoldLogs implements link.Node.
func (a *Agent) HoldLogs(allocation string) (release func()) { return a.host.HoldLogs(allocation) }
