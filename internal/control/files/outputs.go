package files

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/berth/berth/internal/model"
)

// An Output is a directory that a task is to leave as its artifact.
type Output struct {
	Task int
	// Op is the task's name.
	Op, Path string
	// Kept says that the artifact can be read.
	Kept bool
}

// Outputs lists a plan's outputs, given the state of each of its tasks.
func Outputs(plan *model.Plan, states []model.TaskState) (outputs []Output) {
	for i, task := range plan.Tasks {
		o := Output{Task: i, Op: task.Name, Path: states[i].Output, Kept: states[i].Output != ""}
		switch {
		case o.Kept:
		case task.Action.Container != nil:
			o.Path = task.Action.Container.Output
		case task.Template != nil:
			var args struct{ Output string }
			_ = json.Unmarshal(task.Template.Args, &args) // if it is not text, the task will say so
			o.Path = args.Output
		}
		if o.Path != "" {
			outputs = append(outputs, o)
		}
	}
	return outputs
}

// An Artifact is an open tar.
type Artifact struct {
	io.ReadCloser
	// Size is that of the whole.
	Size int64
	// Version tells it from the artifact of another run.
	Version string
}

// An ArtifactRequest selects one of an allocation's outputs. To go on with an
// earlier read, it has that one's Version and an Offset.
type ArtifactRequest struct {
	Op, Version string
	Offset      int64
}

// OpenArtifact fails with model.ErrNotFound unless the output has been kept, and
// with model.ErrConflict if that version has been replaced.
func (s *Service) OpenArtifact(ctx context.Context, allocation string, outputs []Output, r ArtifactRequest) (Artifact, error) {
	notKept := model.Refuse(model.ErrNotFound, fmt.Errorf("no output of op %q has been kept; see `berth job get`", r.Op))
	i := slices.IndexFunc(outputs, func(o Output) bool { return o.Op == r.Op && o.Kept })
	if i < 0 {
		return Artifact{}, notKept
	}
	f, err := s.blobs.Open(ctx, artifactKey(allocation, outputs[i].Task))
	if errors.Is(err, fs.ErrNotExist) {
		return Artifact{}, notKept
	} else if err != nil {
		return Artifact{}, err
	}
	a := Artifact{ReadCloser: f, Size: f.Size, Version: allocation + "-" + f.Version}
	switch {
	case r.Version != "" && r.Version != a.Version:
		err = model.Refuse(model.ErrConflict, fmt.Errorf("op %q ran again while its output was being read; fetch it anew", r.Op))
	case r.Offset < 0 || r.Offset > a.Size:
		err = model.Refuse(model.ErrInvalid, fmt.Errorf("the offset %d is outside the output", r.Offset))
	default:
		_, err = f.Seek(r.Offset, io.SeekStart)
	}
	if err != nil {
		return Artifact{}, errors.Join(err, f.Close())
	}
	return a, nil
}
