package ledger

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/model"
)

// Sweeps has, by id, each sweep with a job that has not ended.
type Sweeps map[string]*Sweep

// A Sweep is those jobs, by id.
type Sweep struct {
	Active map[string]struct{}
	// Held are in the order of their rows.
	Held []HeldRow
}

// A HeldRow is a job that waits for other rows.
type HeldRow struct {
	Row int
	Job string
}

func (all Sweeps) apply(job model.Job) {
	id := job.Sweep.Sweep
	if id == "" {
		return
	}
	s := all[id]
	if s == nil {
		s = &Sweep{Active: map[string]struct{}{}}
	}
	row := HeldRow{job.Sweep.Row, job.ID}
	i, held := slices.BinarySearchFunc(s.Held, row, func(a, b HeldRow) int { return cmp.Or(a.Row-b.Row, cmp.Compare(a.Job, b.Job)) })
	switch {
	case job.Held() == held:
	case job.Held():
		s.Held = slices.Insert(s.Held, i, row)
	case i == 0:
		s.Held = s.Held[1:]
	default:
		s.Held = slices.Delete(s.Held, i, i+1)
	}
	if delete(s.Active, job.ID); !job.Held() && !job.Phase.Ended() {
		s.Active[job.ID] = struct{}{}
	}
	if all[id] = s; len(s.Active)+len(s.Held) == 0 {
		delete(all, id)
	}
}
