package ledger

import (
	"errors"
	"time"

	"github.com/berth/berth/internal/model"
)

// A Decision answers a request, from the state and the time alone.
type Decision func(s *State, now time.Time) (model.Changes, error)

// A Controller reacts to changes that have just been applied to the state,
// without I/O. It is shown its own changes too, until it has no more.
type Controller func(s *State, now time.Time, applied model.Changes) model.Changes

// Recording returns an error for a Decision that refuses, and leaves a record of
// that: the record is committed, and no controller sees it.
func Recording(err error, record model.Changes) error { return recorded{err, record} }

type recorded struct {
	error
	record model.Changes
}

func (r recorded) Unwrap() error { return r.error }

// Decide applies a decision, and all that the controllers make of it, to the
// state. It returns the changes that must be committed as one.
func (s *State) Decide(now time.Time, decision Decision, controllers ...Controller) (model.Changes, error) {
	step, err := decision(s, now)
	if err != nil {
		refusal, _ := errors.AsType[recorded](err)
		s.Apply(refusal.record)
		return refusal.record, err
	}
	s.Apply(step)
	var all model.Changes
	for !step.Empty() || s.stirred {
		s.stirred = false
		all.Append(step)
		var next model.Changes
		for _, controller := range controllers {
			reaction := controller(s, now, step)
			s.Apply(reaction)
			next.Append(reaction)
		}
		step = next
	}
	return all, nil
}

// stir has the controllers look at the state although nothing has changed.
func stir(s *State, _ time.Time) (model.Changes, error) {
	s.stirred = true
	return model.Changes{}, nil
}
