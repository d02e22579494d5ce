package nodes

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"strconv"

	"github.com/berth/berth/internal/logframe"
	"github.com/berth/berth/internal/model"
)

func (s *session) PutLog(_ context.Context, allocation string, task int, log iter.Seq2[model.LogChunk, error]) error {
	if _, err := s.own(allocation); err != nil {
		return err
	}
	return s.registry.logs.Put(allocation, strconv.Itoa(task), func(file io.Writer) error {
		w := bufio.NewWriterSize(file, 64<<10)
		var frame []byte
		for chunk, err := range log {
			if err != nil {
				return err
			}
			frame = logframe.Append(frame[:0], chunk)
			if _, err := w.Write(frame); err != nil {
				return err
			}
		}
		return w.Flush()
	})
}

// ReadLog yields the log of one of a's tasks. A node hands its logs over before
// it drops them, so a read that loses them there goes on from the server's copy.
func (r *Registry) ReadLog(ctx context.Context, a model.Allocation, request model.LogRequest) iter.Seq2[model.LogChunk, error] {
	request.Allocation = a.ID
	return func(yield func(model.LogChunk, error) bool) {
		offset := request.Offset
		if a.Status.Phase != model.AllocationReleased {
			node, err := r.node(a.Node)
			if err != nil {
				yield(model.LogChunk{}, err)
				return
			}
			gone := false
			for chunk, err := range node.ReadLog(ctx, request) {
				if gone = errors.Is(err, model.ErrLogGone); gone {
					break
				}
				if !yield(chunk, err) || err != nil {
					return
				}
				offset = chunk.End()
			}
			if !gone {
				return
			}
		}
		if err := r.readStored(a.ID, request.Task, offset, yield); err != nil {
			yield(model.LogChunk{}, err)
		}
	}
}

// HoldLogs is link.Node's HoldLogs, on a's node if that is connected.
func (r *Registry) HoldLogs(a model.Allocation) (release func()) {
	node, err := r.node(a.Node)
	if err != nil {
		return func() {}
	}
	return node.HoldLogs(a.ID)
}

func (r *Registry) readStored(allocation string, task int, offset int64, yield func(model.LogChunk, error) bool) error {
	stored, err := r.logs.Open(allocation, strconv.Itoa(task))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // empty logs are not kept
	}
	if err != nil {
		return err
	}
	defer stored.Close()
	for decoder := logframe.NewDecoder(stored, offset); ; {
		chunk, err := decoder.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil || !yield(chunk, nil) {
			return err
		}
	}
}

// DeleteLogs removes the server's copy of an allocation's logs.
func (r *Registry) DeleteLogs(allocation string) error {
	return r.logs.Delete(allocation)
}
