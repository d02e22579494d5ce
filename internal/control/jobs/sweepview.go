package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/model"
)

// sweepPause bounds how often a watcher has a whole sweep read.
const sweepPause = 200 * time.Millisecond

// A Sweep is the latest job of each row that still has one.
type Sweep struct {
	ID        string
	CreatedAt time.Time
	// Jobs are in the order of their rows. There is at least one.
	Jobs []model.Job
}

// ExitCode is that of the first row that did not succeed, once all have ended.
func (s Sweep) ExitCode() (code int, ended bool) {
	for _, job := range s.Jobs {
		if !job.Phase.Ended() {
			return 0, false
		}
		code = cmp.Or(code, job.ExitCode)
	}
	return code, true
}

func noSweep(id string) error {
	return model.Refuse(model.ErrNotFound, fmt.Errorf("there is no sweep %.80q; `berth sweep ls` lists them", id))
}

func (s *Service) findSweep(ctx context.Context, namespace, prefix string) (string, error) {
	if prefix == "" || strings.Contains(prefix, "\x00") {
		return "", noSweep(prefix)
	}
	switch ids, err := s.Store.Sweeps(ctx, namespace, prefix); {
	case err != nil:
		return "", err
	case len(ids) == 0:
		return "", noSweep(prefix)
	case len(ids) > 1:
		return "", model.Refuse(model.ErrInvalid, fmt.Errorf("%q starts both %s and %s; give more of the id", prefix, ids[0], ids[1]))
	default:
		return ids[0], nil
	}
}

// GetSweep takes an id or any unique start of one.
func (s *Service) GetSweep(ctx context.Context, namespace, id string) (Sweep, error) {
	id, err := s.findSweep(ctx, namespace, id)
	if err != nil {
		return Sweep{}, err
	}
	return s.readSweep(ctx, namespace, id)
}

func (s *Service) readSweep(ctx context.Context, namespace, id string) (Sweep, error) {
	jobs, err := s.Store.SweepJobs(ctx, namespace, id)
	if err != nil || len(jobs) == 0 {
		return Sweep{}, cmp.Or(err, noSweep(id))
	}
	latest := map[int]model.Job{}
	for _, job := range jobs {
		if job.Sweep.Run > latest[job.Sweep.Row].Sweep.Run {
			latest[job.Sweep.Row] = job
		}
	}
	byRow := func(a, b model.Job) int { return a.Sweep.Row - b.Sweep.Row }
	return Sweep{ID: id, CreatedAt: jobs[0].CreatedAt, Jobs: slices.SortedFunc(maps.Values(latest), byRow)}, nil
}

// Sweeps yields, newest first, a namespace's sweeps that are older than the one with the
// id after, or all.
func (s *Service) Sweeps(ctx context.Context, namespace, after string) iter.Seq2[Sweep, error] {
	return func(yield func(Sweep, error) bool) {
		ids, err := s.Store.Sweeps(ctx, namespace, "")
		if err != nil {
			yield(Sweep{}, err)
			return
		}
		slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(model.SortKey(b), model.SortKey(a)) })
		for _, id := range ids {
			if after != "" && model.SortKey(id) >= model.SortKey(after) {
				continue
			}
			if sweep, err := s.readSweep(ctx, namespace, id); !errors.Is(err, model.ErrNotFound) && (!yield(sweep, err) || err != nil) {
				return
			}
		}
	}
}

// WatchSweep yields a sweep at once and after changes, until all its rows have ended.
func (s *Service) WatchSweep(ctx context.Context, namespace, id string) iter.Seq2[Sweep, error] {
	return func(yield func(Sweep, error) bool) {
		changed, cancel := s.Ledger.WatchNamespace(namespace)
		defer cancel()
		sweep, err := s.GetSweep(ctx, namespace, id)
		for yield(sweep, err) && err == nil {
			if _, ended := sweep.ExitCode(); ended {
				return
			}
			_ = sleep(ctx, sweepPause*time.Duration(1+len(sweep.Jobs)/1000))
			select {
			case <-changed:
				sweep, err = s.readSweep(ctx, namespace, sweep.ID)
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
	}
}
