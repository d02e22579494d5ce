package jobs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// A LogQuery selects the logs of one attempt at a job.
type LogQuery struct {
	Job string
	// Attempt counts from 1. Zero is the latest, or the first if there is none yet.
	Attempt int
	// Task, if set, names the only task to read.
	Task string
	// Offsets says where to resume, by task name.
	Offsets map[string]int64
	// Follow and Lossless are as in link.LogRequest.
	Follow, Lossless bool
}

// A LogSink receives a task's chunks, and then a nil one if all that was asked
// for has been read. Calls do not overlap.
type LogSink func(task string, chunk *model.LogChunk) error

// Logs reads a job's logs stage by stage. Tasks that are still running are read
// side by side, and the others one after another.
func (s *Service) Logs(ctx context.Context, q LogQuery, sink LogSink) error {
	job, err := s.Find(ctx, q.Job)
	if err != nil {
		return err
	}
	if q.Attempt == 0 {
		q.Attempt = max(len(job.Allocations), 1)
	} else if q.Attempt < 0 || q.Attempt > job.Retries+1 || job.Phase.Ended() && q.Attempt > max(len(job.Allocations), 1) {
		return model.Refuse(model.ErrNotFound, fmt.Errorf("job %s has no attempt %d", job.ID, q.Attempt))
	}
	for task, offset := range q.Offsets {
		if offset < 0 {
			return model.Refuse(model.ErrInvalid, fmt.Errorf("the offset for op %q is negative", task))
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	r := &logReader{service: s, query: q, sink: sink, fail: cancel}
	err = r.run(ctx, job.ID)
	if err != nil {
		cancel(err)
	}
	err = cmp.Or(r.followers.Wait(), err)
	if r.release != nil {
		r.release()
	}
	if err != nil {
		err = context.Cause(ctx) // the first failure, not the cancellations it caused
	}
	cancel(nil)
	return err
}

type logReader struct {
	service   *Service
	query     LogQuery
	fail      context.CancelCauseFunc
	followers errgroup.Group
	// unread indexes the tasks that have not been taken up, in order of stage.
	unread []int
	stage  int
	// release, once set, ends the hold on the logs that have not been taken up.
	release func()

	mu   sync.Mutex // guards calls of sink
	sink LogSink
}

func (r *logReader) run(ctx context.Context, job string) error {
	first := true
	for v, err := range r.service.watch(ctx, job, r.query.Attempt) {
		if err != nil {
			return err
		}
		if first {
			if err := r.selectTasks(v.Plan); err != nil {
				return err
			}
			first = false
		}
		if q := r.query; q.Lossless && q.Task == "" && r.release == nil && v.Allocation.ID != "" {
			r.release = r.service.Nodes.HoldLogs(v.Allocation)
		}
		if err := r.advance(ctx, v); err != nil || len(r.unread) == 0 || !r.query.Follow {
			return err
		}
	}
	return nil
}

func (r *logReader) selectTasks(plan *model.Plan) error {
	for i := range plan.Tasks {
		if r.query.Task == "" || r.query.Task == plan.Tasks[i].Name {
			r.unread = append(r.unread, i)
		}
	}
	if r.query.Task != "" && len(r.unread) == 0 {
		return model.Refuse(model.ErrNotFound, fmt.Errorf("the job has no op %q; `berth job get` lists its ops", r.query.Task))
	}
	slices.SortStableFunc(r.unread, func(a, b int) int { return plan.Tasks[a].Stage - plan.Tasks[b].Stage })
	return nil
}

// advance takes up each unread task that has begun.
func (r *logReader) advance(ctx context.Context, v *View) error {
	var waiting []int
	seen := len(r.unread)
	for n, i := range r.unread {
		task, state := &v.Plan.Tasks[i], v.Tasks[i]
		if len(waiting) > 0 && task.Stage > v.Plan.Tasks[waiting[0]].Stage {
			seen = n
			break
		}
		if state.Phase == model.TaskPending {
			waiting = append(waiting, i)
			continue
		}
		if state.BeganAt.IsZero() {
			continue
		}
		if task.Stage != r.stage {
			if err := r.followers.Wait(); err != nil {
				return err
			}
			r.stage = task.Stage
		}
		follow := r.query.Follow && !state.Phase.Ended()
		log := r.service.Nodes.ReadLog(ctx, v.Allocation, link.LogRequest{
			Task: i, Offset: r.query.Offsets[task.Name], Follow: follow, Lossless: r.query.Lossless,
		})
		if follow {
			r.followers.Go(func() error { return r.copy(task.Name, log) })
		} else if err := r.copy(task.Name, log); err != nil {
			return err
		}
	}
	// The later stages stay where they are: a plan may have thousands.
	r.unread = r.unread[seen-len(waiting):]
	copy(r.unread, waiting)
	return nil
}

func (r *logReader) copy(task string, log iter.Seq2[model.LogChunk, error]) error {
	for chunk, err := range log {
		if err == nil {
			err = r.send(task, &chunk)
		}
		if err != nil {
			r.fail(err)
			return err
		}
	}
	return r.send(task, nil)
}

func (r *logReader) send(task string, chunk *model.LogChunk) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sink(task, chunk)
}

// WriteFlowState writes a job's present state, logs included, as Nosana does.
func (s *Service) WriteFlowState(ctx context.Context, id string, w io.Writer) error {
	v, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	return flow.WriteState(w, &v.Job, v.Plan, v.Tasks, func(task int) iter.Seq2[model.LogChunk, error] {
		if v.Tasks[task].BeganAt.IsZero() {
			return func(func(model.LogChunk, error) bool) {}
		}
		return s.Nodes.ReadLog(ctx, v.Allocation, link.LogRequest{Task: task})
	})
}
