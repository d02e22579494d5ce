package ledger

import (
	"time"

	"github.com/berth/berth/internal/model"
)

// A Decision answers a request, from the state and the time alone.
type Decision func(s *State, now time.Time) (model.Changes, error)

// A Controller reacts to changes that have just been applied to the state,
// without I/O. It is shown its own changes too, until it has no more.
type Controller func(s *State, now time.Time, applied model.Changes) model.Changes

// Decide applies a decision, and all that the controllers make of it, to the
// state. It returns the changes that must be committed as one.
func (s *State) Decide(now time.Time, decision Decision, controllers ...Controller) (model.Changes, error) {
	step, err := decision(s, now)
	if err != nil {
		return model.Changes{}, err
	}
	s.Apply(step)
	var all model.Changes
	for !step.Empty() {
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
