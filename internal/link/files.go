package link

import (
	"context"
	"io"
)

// FileSession is the part of a Session that carries users' files.
type FileSession interface {
	// PutArtifact returns once the server durably holds the tar that write makes
	// of a task's output directory. It replaces an earlier one.
	PutArtifact(ctx context.Context, allocation string, task int, write func(io.Writer) error) error
}

// Volumes manages the volumes that outlive jobs on a node.
type Volumes interface{}
