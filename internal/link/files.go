package link

import (
	"context"
	"io"

	"github.com/berth/berth/internal/model"
)

// FileSession is the part of a Session that carries users' files.
type FileSession interface {
	// ReadTree calls each for the entries, in order, of a tree that the allocation's
	// plan mounts. content is a file's, and can be read until each returns.
	ReadTree(ctx context.Context, allocation, tree string, each func(entry model.TreeEntry, content io.Reader) error) error
	// PutArtifact returns once the server durably holds the tar that write makes
	// of a task's output directory. It replaces an earlier one.
	PutArtifact(ctx context.Context, allocation string, task int, write func(io.Writer) error) error
}

// Volumes manages the volumes that outlive jobs on a node. A malformed name gives
// model.ErrInvalid, and an unknown one model.ErrNotFound.
type Volumes interface {
	// CreateVolume leaves a volume that exists as it is.
	CreateVolume(ctx context.Context, namespace, name string) error
	// ListVolumes sorts by name.
	ListVolumes(ctx context.Context, namespace string) ([]model.Volume, error)
	GetVolume(ctx context.Context, namespace, name string) (model.Volume, error)
	// RemoveVolume fails with model.ErrConflict from when an allocation first mounts
	// the volume until it is released.
	RemoveVolume(ctx context.Context, namespace, name string) error
}
