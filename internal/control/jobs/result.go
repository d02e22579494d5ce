package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
)

// WriteFlowState writes a job's present state, logs included, as Nosana does. If
// the job is waiting for its owner to read that, this is CollectResult.
func (s *Service) WriteFlowState(ctx context.Context, id string, w io.Writer) error {
	v, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	if awaitsCollection(v.Job) {
		return s.collect(ctx, v, w)
	}
	return s.writeState(ctx, v, w)
}

// PeekFlowState is WriteFlowState for a reader who may not end the job.
func (s *Service) PeekFlowState(ctx context.Context, id string, w io.Writer) error {
	v, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	return s.writeState(ctx, v, w)
}

// CollectResult writes the final flow state of a job that is waiting for its owner
// to read it, which ends the job. For any other it fails with model.ErrConflict.
func (s *Service) CollectResult(ctx context.Context, id string, w io.Writer) error {
	v, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	if !awaitsCollection(v.Job) {
		return model.Refuse(model.ErrConflict, fmt.Errorf("job %s is %s, not waiting for its result to be read", v.Job.ID, v.Job.Phase))
	}
	return s.collect(ctx, v, w)
}

func awaitsCollection(job model.Job) bool {
	return job.Phase == model.JobDelivering && job.Receive == model.TransferListen
}

func (s *Service) collect(ctx context.Context, v *View, w io.Writer) error {
	if err := s.writeResult(ctx, v, w); err != nil {
		return err
	}
	return s.Ledger.Commit(ctx, delivered(v.Job.ID, nil))
}

// writeResult writes the state that a delivering job will end with.
func (s *Service) writeResult(ctx context.Context, v *View, w io.Writer) error {
	final := *v
	final.Job.Phase = v.Job.Verdict
	return s.writeState(ctx, &final, w)
}

func (s *Service) writeState(ctx context.Context, v *View, w io.Writer) error {
	return flow.WriteState(w, &v.Job, v.Plan, v.Tasks, func(task int) iter.Seq2[model.LogChunk, error] {
		if v.Tasks[task].BeganAt.IsZero() && v.Tasks[task].Run == 0 {
			return func(func(model.LogChunk, error) bool) {}
		}
		// A final state waits for a silent node's logs. Any other is needed now, with those that there are.
		final := v.Allocation.Status.Phase >= model.AllocationFinished
		return func(yield func(model.LogChunk, error) bool) {
			s.Nodes.ReadLog(ctx, v.Allocation, model.LogRequest{Task: task}, final)(func(chunk model.LogChunk, err error) bool {
				return !errors.Is(err, model.ErrConflict) && yield(chunk, err)
			})
		}
	})
}
