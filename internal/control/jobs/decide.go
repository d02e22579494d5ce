package jobs

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/scheduler"
)

// What a job books of a resource that it does not limit, so that a flood of
// such jobs queues.
const (
	defaultMilliCPU = 50
	defaultMemory   = 64 << 20
)

const (
	reasonBehind  = "waiting behind earlier jobs; see `berth job ls`"
	reasonStopped = "stopped on request"
)

func demand(plan *model.Plan, pool string) model.Demand {
	request := plan.Request()
	if request.MilliCPU == 0 {
		request.MilliCPU = defaultMilliCPU
	}
	if request.Memory == 0 {
		request.Memory = defaultMemory
	}
	return model.Demand{Pool: pool, Resources: request, Capabilities: plan.Needs()}
}

// admit decides to queue a new job, unless no node could ever honour it.
func admit(job model.Job, plan *model.Plan) ledger.Decision {
	return func(s *ledger.State, now time.Time) (model.Changes, error) {
		job.Phase, job.CreatedAt, job.Reason = model.JobQueued, now, reasonBehind
		switch placement := s.Index.Place(job.Demand); placement.Fit {
		case scheduler.Unable:
			return model.Changes{}, model.Refuse(model.ErrConflict, errors.New(placement.Reason))
		case scheduler.TooLarge:
			job.Reason = placement.Reason
		}
		changes := record(job, now, "accepted")
		changes.Plans = []model.OwnedPlan{{Owner: job.ID, Plan: plan}}
		return changes, nil
	}
}

// stop decides to end a job. Stopping one that has ended changes nothing.
func stop(id string, want model.Want) ledger.Decision {
	return func(s *ledger.State, now time.Time) (model.Changes, error) {
		job, live := s.Jobs[id]
		if !live {
			return model.Changes{}, nil
		}
		if job.Phase == model.JobQueued {
			job.Cause = model.CauseOwner
			return end(job, now, model.JobStopped, model.ExitCodeStopped, reasonStopped), nil
		}
		a := s.Allocations[job.Allocation()]
		if a.Want >= want {
			return model.Changes{}, nil
		}
		a.Want = want
		a.Generation++
		job.Reason = "stopping"
		if want == model.WantKill {
			job.Reason = "killing"
		}
		changes := record(job, now, job.Reason+" on request")
		changes.Allocations = []model.Allocation{a}
		return changes, nil
	}
}

// Control is the jobs' ledger.Controller. It concludes the jobs whose attempts
// have finished, and otherwise starts the next job that has room.
func Control(s *ledger.State, now time.Time, applied model.Changes) model.Changes {
	var changes model.Changes
	for _, a := range applied.Allocations {
		job := s.Jobs[a.Owner]
		if a.Status.Phase >= model.AllocationFinished && job.Phase == model.JobRunning && job.Allocation() == a.ID {
			changes.Append(conclude(job, a, now))
		}
	}
	if !changes.Empty() {
		return changes
	}
	return dispatch(s, now)
}

func conclude(job model.Job, a model.Allocation, now time.Time) model.Changes {
	outcome := a.Status.Outcome
	job.Cause = outcome.Cause
	code := outcome.ExitCode
	switch {
	case outcome.Cause == model.CauseOwner:
		return end(job, now, model.JobStopped, model.ExitCodeStopped, reasonStopped)
	case outcome.Cause == model.CauseTimeout:
		return end(job, now, model.JobTimedOut, model.ExitCodeTimeout, outcome.Reason)
	case outcome.Cause == model.CauseNodeDown:
		code = model.ExitCodeBerth
	case code == 0:
		return end(job, now, model.JobSucceeded, 0, "")
	}
	if len(job.Allocations) > job.Retries || a.Want != model.WantRun {
		return end(job, now, model.JobFailed, code, outcome.Reason)
	}
	job.Phase, job.Cause, job.Reason = model.JobQueued, "", reasonBehind
	return record(job, now, fmt.Sprintf("attempt %d failed: %s", len(job.Allocations), outcome.Reason))
}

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
	job.Phase, job.Reason, job.Node = model.JobRunning, "", node
	if attempt == 1 {
		job.StartedAt = now
	}
	changes := record(job, now, fmt.Sprintf("attempt %d placed on %s", attempt, node))
	changes.Allocations = []model.Allocation{a}
	return changes
}

func end(job model.Job, now time.Time, phase model.JobPhase, code int, reason string) model.Changes {
	job.Phase, job.ExitCode, job.Reason, job.EndedAt = phase, code, reason, now
	return record(job, now, string(phase))
}

func record(job model.Job, now time.Time, event string) model.Changes {
	return model.Changes{
		Jobs:   []model.Job{job},
		Events: []model.Event{{Subject: job.ID, At: now, Message: event}},
	}
}
