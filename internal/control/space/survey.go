package space

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/disk"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

// patience is how long a node has to look at all its files.
const patience = 2 * time.Minute

// A Surveyor measures the server and its nodes.
type Surveyor struct {
	Guard *disk.Guard
	// Database is the path of the SQLite file, if there is one.
	Database string
	Blobs    blob.Store
	// RemoteBlobs says that they are not on the guard's disk.
	RemoteBlobs bool
	Nodes       *nodes.Registry
}

// A Survey is what takes the room.
type Survey struct {
	// Server is nil if one node was asked for.
	Server *model.DiskUsage
	// Nodes are the connected ones that answered, by name, and Unanswered the failures of the others.
	Nodes      []NodeUsage
	Unanswered []error
}

// NodeUsage is a node's disk.
type NodeUsage struct {
	Node string
	model.DiskUsage
}

// Survey measures the server and all connected nodes, or only the node that is named.
func (s *Surveyor) Survey(ctx context.Context, node string) (survey Survey, err error) {
	members, err := s.Nodes.Connected(ctx, node)
	if err != nil {
		return survey, err
	}
	survey.Nodes = make([]NodeUsage, len(members))
	survey.Unanswered = nodes.Each(ctx, members, patience, func(ctx context.Context, i int, m nodes.Member) error {
		usage, err := m.Calls.DiskUsage(ctx)
		if err == nil {
			survey.Nodes[i] = NodeUsage{m.ID, usage}
		}
		return err
	})
	survey.Nodes = slices.DeleteFunc(survey.Nodes, func(u NodeUsage) bool { return u.Node == "" })
	switch {
	case node == "":
		summary, err := s.Nodes.Summarize(ctx)
		if err != nil {
			return survey, err
		}
		if away := len(summary.Nodes) - len(members); away > 0 {
			survey.Unanswered = append(survey.Unanswered, fmt.Errorf("nodes that are not connected (%d) are left out; see `berth node ls`", away))
		}
		server, err := s.server(ctx)
		survey.Server = &server
		return survey, err
	case len(survey.Unanswered) > 0:
		return survey, survey.Unanswered[0]
	}
	return survey, nil
}

func (s *Surveyor) server(ctx context.Context) (model.DiskUsage, error) {
	sizes := map[model.DataKind]int64{}
	for info, err := range s.Blobs.List(ctx, "") {
		if err != nil {
			return model.DiskUsage{}, err
		}
		sizes[kindOf(info.Key)] += info.Size
	}
	var uses []model.DiskUse
	if s.Database != "" {
		uses = append(uses, disk.Use(ctx, model.DataDatabase, s.Database, s.Database+"-wal", s.Database+"-shm"))
	}
	for _, kind := range []model.DataKind{model.DataLogs, model.DataOutputs, model.DataUploads, model.DataImports} {
		uses = append(uses, model.DiskUse{Kind: kind, Bytes: sizes[kind], Remote: s.RemoteBlobs})
	}
	return s.Guard.Usage(ctx, uses...)
}
