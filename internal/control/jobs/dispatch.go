package jobs

import (
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/scheduler"
)

// dispatch starts the first job in the queue that may start, and brings the
// reasons of those before it up to date. It passes a job that fits no node, and
// one that awaits GPUs, whose cards the line keeps for it.
func dispatch(s *ledger.State, now time.Time) (changes model.Changes) {
	line := s.Index.NewLine()
	var (
		previous  model.Demand
		placement scheduler.Placement
		alike     int
	)
	for job := range s.Queue() {
		if !job.Demand.Equal(previous) {
			previous, alike = job.Demand, 0
		}
		// Long queues are of like jobs. The first may claim cards, and from the second on the answer is the same.
		if alike++; alike <= 2 {
			placement = line.Place(job.Demand)
		}
		if placement.Fit == scheduler.Now {
			changes.Append(assign(job, placement, now))
			break
		}
		if placement.Reason != job.Reason {
			job.Reason = placement.Reason
			changes.Jobs = append(changes.Jobs, job)
		}
		if placement.Fit == scheduler.Later {
			break
		}
	}
	return changes
}

func assign(job model.Job, placement scheduler.Placement, now time.Time) model.Changes {
	attempt, node := len(job.Allocations)+1, placement.Node
	a := model.Allocation{
		ID:         fmt.Sprintf("%s.%d", job.ID, attempt),
		Namespace:  job.Namespace,
		Owner:      job.ID,
		Node:       node,
		Demand:     job.Demand,
		GPUs:       placement.GPUs,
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
