package jobs

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
)

// parallelDrops hides the time that a bucket takes to answer.
const parallelDrops = 8

// Expire deletes, in one commit, those of the jobs that ended before the cutoff and
// that their nodes have cleaned up after.
func (s *Service) Expire(ctx context.Context, jobs []model.Job, cutoff time.Time) (removed int, _ error) {
	var old []model.Job
	err := s.Ledger.View(ctx, func(state *ledger.State) {
		live := func(allocation string) bool { return state.Allocations[allocation].ID != "" }
		for _, job := range jobs {
			// Since is later than EndedAt if the result waited to be delivered.
			if job.Phase.Ended() && job.Since.Before(cutoff) && !slices.ContainsFunc(job.Allocations, live) {
				old = append(old, job)
			}
		}
	})
	if err != nil || len(old) == 0 {
		return 0, err
	}
	return len(old), s.remove(ctx, old...)
}

// remove takes jobs that have ended and have no allocation left. Files and logs go first:
// after a crash the jobs are still listed and can be deleted again.
func (s *Service) remove(ctx context.Context, jobs ...model.Job) error {
	var (
		changes model.Changes
		drops   errgroup.Group
	)
	drops.SetLimit(parallelDrops)
	for _, job := range jobs {
		changes.DeletedJobs = append(changes.DeletedJobs, job.ID)
		drops.Go(func() error {
			for _, allocation := range job.Allocations {
				if err := s.Nodes.DeleteLogs(ctx, allocation); err != nil {
					return err
				}
			}
			return s.Files.Drop(ctx, job)
		})
	}
	if err := drops.Wait(); err != nil {
		return err
	}
	return s.Ledger.Commit(ctx, func(*ledger.State, time.Time) (model.Changes, error) { return changes, nil })
}
