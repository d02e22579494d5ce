package runner

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// A reporter keeps the server up to date without ever making the graph wait.
// What changes while a report is under way goes into the next one.
type reporter struct {
	allocation string
	send       func(context.Context, model.Report) error
	news       chan struct{}
	// acknowledged has a channel for each phase, closed once the server has
	// committed that phase.
	acknowledged [model.AllocationReleased + 1]chan struct{}

	mu     sync.Mutex // guards the fields below
	status model.Status
	tasks  map[int]model.TaskState
}

func newReporter(a model.Allocation, send func(context.Context, model.Report) error) *reporter {
	r := &reporter{allocation: a.ID, send: send, news: make(chan struct{}, 1), status: a.Status, tasks: map[int]model.TaskState{}}
	for phase := range r.acknowledged {
		r.acknowledged[phase] = make(chan struct{})
	}
	return r
}

func (r *reporter) setStatus(change func(*model.Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.status)
	notify(r.news)
}

func (r *reporter) setTask(state model.TaskState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tasks[state.Index] = state
	notify(r.news)
}

// run sends reports until the last one is acknowledged or the context ends.
func (r *reporter) run(ctx context.Context) {
	for next := model.AllocationAssigned; next <= model.AllocationReleased; {
		select {
		case <-ctx.Done():
			return
		case <-r.news:
		}
		report := r.take()
		if err := r.send(ctx, report); errors.Is(err, link.ErrStale) {
			continue // word of the end is on its way, and until then nothing may start
		} else if err != nil {
			return
		}
		for ; next <= report.Status.Phase; next++ {
			close(r.acknowledged[next])
		}
	}
}

func (r *reporter) take() model.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Sequence++
	report := model.Report{Allocation: r.allocation, Status: r.status, Tasks: slices.Collect(maps.Values(r.tasks))}
	clear(r.tasks)
	return report
}

// await returns nil once the server has committed the phase.
func (r *reporter) await(ctx context.Context, phase model.AllocationPhase) error {
	select {
	case <-r.acknowledged[phase]:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
