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

// An Expiry deletes jobs that ended before a cutoff, once their nodes have cleaned up. A
// sweep's jobs stay for as long as any of them does, so that its results are whole.
type Expiry struct {
	service *Service
	cutoff  time.Time
	// sweeps says whether each that has come up may go.
	sweeps map[string]bool
}

// NewExpiry returns one for a single pass through the jobs.
func (s *Service) NewExpiry(cutoff time.Time) *Expiry { return &Expiry{s, cutoff, map[string]bool{}} }

// Apply deletes, in one commit, those of the jobs that are due.
func (e *Expiry) Apply(ctx context.Context, jobs []model.Job) (removed int, _ error) {
	var due []model.Job
	for _, job := range jobs {
		if e.keeps(job) {
			continue
		}
		sweep := job.Sweep.Sweep
		if _, known := e.sweeps[sweep]; !known && sweep != "" {
			rows, err := e.service.Store.SweepJobs(ctx, job.Namespace, sweep)
			if err != nil {
				return 0, err
			}
			e.sweeps[sweep] = !slices.ContainsFunc(rows, e.keeps)
		}
		if sweep == "" || e.sweeps[sweep] {
			due = append(due, job)
		}
	}
	err := e.service.Ledger.View(ctx, func(state *ledger.State) {
		due = slices.DeleteFunc(due, func(job model.Job) bool {
			return slices.ContainsFunc(job.Allocations, func(id string) bool { return state.Allocations[id].ID != "" })
		})
	})
	if err != nil || len(due) == 0 {
		return 0, err
	}
	return len(due), e.service.remove(ctx, due...)
}

// keeps goes by Since, which is later than EndedAt if the result waited to be delivered.
func (e *Expiry) keeps(job model.Job) bool { return !job.Phase.Ended() || !job.Since.Before(e.cutoff) }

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
