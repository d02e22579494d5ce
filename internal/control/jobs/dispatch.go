package jobs

import (
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/scheduler"
)

// dispatch serves the queue in order. Only a job that fits no node is passed.
func dispatch(s *ledger.State, now time.Time) model.Changes {
	for job := range s.Queue() {
		placement := s.Index.Place(job.Demand)
		switch {
		case placement.Fit == scheduler.Now:
			return assign(job, placement.Node, now)
		case placement.Reason != job.Reason:
			job.Reason = placement.Reason
			return model.Changes{Jobs: []model.Job{job}}
		case placement.Fit == scheduler.Later:
			return model.Changes{}
		}
	}
	return model.Changes{}
}

func assign(job model.Job, node string, now time.Time) model.Changes {
	attempt := len(job.Allocations) + 1
	a := model.Allocation{
		ID:         fmt.Sprintf("%s.%d", job.ID, attempt),
		Namespace:  job.Namespace,
		Owner:      job.ID,
		Node:       node,
		Demand:     job.Demand,
		Generation: 1,
	}
	job.Allocations = append(slices.Clip(job.Allocations), a.ID)
	job.Phase, job.Since, job.Reason, job.Node = model.JobRunning, now, "", node
	if attempt == 1 {
		job.StartedAt = now
	}
	changes := record(job, now, fmt.Sprintf("attempt %d placed on %s", attempt, node))
	changes.Allocations = []model.Allocation{a}
	return changes
}
