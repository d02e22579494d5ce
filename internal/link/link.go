// Package link is the contract between the server and a node, and the only
// place where the two meet. The node opens the link; both sides then call.
//
// The link is level-triggered: a session starts with all that the node should
// run, and any report may be sent twice.
package link

import (
	"context"
	"io"
	"iter"
	"net"

	"github.com/berth/berth/internal/model"
)

// A Server accepts nodes.
type Server interface {
	// Connect registers the node and lets the server call it until the session
	// is closed.
	Connect(ctx context.Context, node model.Node, calls Node) (Session, error)
}

// A Session is a node's side of an open link.
type Session interface {
	// Assignments first returns all of the node's unreleased allocations. Later
	// calls wait for those whose generation is new.
	Assignments(ctx context.Context) ([]model.Allocation, error)
	// Plan returns the plan of one of the node's allocations.
	Plan(ctx context.Context, allocation string) (*model.Plan, error)
	// Report returns once the report is committed, or known to be stale.
	Report(ctx context.Context, report model.Report) error
	// PutLog returns once the server holds a finished task's log durably.
	PutLog(ctx context.Context, allocation string, task int, log iter.Seq2[model.LogChunk, error]) error
	FileSession
	Close()
}

// Node is what the server can ask of a node.
type Node interface {
	// ReadLog yields a task's log. It may fail with model.ErrLogGone at any point.
	ReadLog(ctx context.Context, request model.LogRequest) iter.Seq2[model.LogChunk, error]
	// HoldLogs treats each task that begins before release is called as if a
	// lossless reader had its log open, until one really does.
	HoldLogs(allocation string) (release func())
	// Dial connects to a TCP port of a running task. The error matches
	// syscall.ECONNREFUSED if nothing listens there.
	Dial(ctx context.Context, allocation string, task int, port uint16) (net.Conn, error)
	Images
	Volumes
	Stockist
}

// Images manages a node's image cache.
type Images interface {
	// PullImage returns the image's digest, and a warning if the cache had to
	// stand in for the registry.
	PullImage(ctx context.Context, name string, credentials []model.Credential, progress func(model.Progress)) (digest, warning string, err error)
	ImportImage(ctx context.Context, name string, archive io.Reader) (model.Image, error)
	ListImages(ctx context.Context) ([]model.Image, error)
	RemoveImage(ctx context.Context, name string) error
	// PruneImages removes the pulled images that are neither in use nor required,
	// and with all the imported ones too.
	PruneImages(ctx context.Context, all bool) (removed []model.Image, freed int64, err error)
}
