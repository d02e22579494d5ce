package jobs

import (
	"context"
	"slices"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
)

const (
	// reasonsAtOnce bounds how long a list keeps the ledger from other work.
	reasonsAtOnce = 25
	// reasonLife is how long a watcher goes without a new look at why a job is queued.
	// That changes with the cluster, and not with the job.
	reasonLife = 2 * time.Second
)

// FillReasons gives the jobs that are queued their present reasons.
func (s *Service) FillReasons(ctx context.Context, jobs ...*model.Job) error {
	queued := slices.DeleteFunc(slices.Clone(jobs), func(job *model.Job) bool { return job.Phase != model.JobQueued || job.Held() })
	for some := range slices.Chunk(queued, reasonsAtOnce) {
		ids := make([]string, len(some))
		for i, job := range some {
			ids[i] = job.ID
		}
		err := s.Ledger.View(ctx, func(state *ledger.State) {
			why := state.Index.Why(ids...)
			for _, job := range some {
				if e, waits := why[job.ID]; waits {
					job.Reason = e.Reason()
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// whyWaiting is for a job that has not ended.
func whyWaiting(s *ledger.State, job model.Job) string {
	if e, queued := s.Index.Why(job.ID)[job.ID]; queued {
		return e.Reason()
	}
	return job.Reason
}

// awaitNews returns when a job may have changed, or is queued for another reason.
func (s *Service) awaitNews(ctx context.Context, job model.Job, changed <-chan struct{}) error {
	for told := job.Reason; job.Reason == told; {
		var stale <-chan time.Time
		if job.Phase == model.JobQueued {
			stale = time.After(reasonLife)
		}
		select {
		case <-changed:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-stale:
		}
		if err := s.FillReasons(ctx, &job); err != nil {
			return err
		}
	}
	return nil
}
