package jobs

import (
	"context"
	"fmt"

	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
)

// Definition returns a job's definition as JSON, with its credentials redacted. The
// file itself stays in the sealed plan, and no call gives it out. It fails with
// model.ErrConflict for a job that awaits its definition or was not made from one.
func (s *Service) Definition(ctx context.Context, id string) ([]byte, error) {
	v, err := s.newView(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case v.Job.Phase == model.JobAwaiting:
		return nil, model.Refuse(model.ErrConflict, fmt.Errorf("job %s has no definition yet: it is %s", v.Job.ID, v.Job.Reason))
	case len(v.Plan.Definition) == 0:
		return nil, model.Refuse(model.ErrConflict, fmt.Errorf("job %s was run with --image, so it has no definition; `berth job get` shows it", v.Job.ID))
	}
	s.redacting.Lock()
	defer s.redacting.Unlock()
	shown, err := flow.Redact(v.Plan.Definition)
	if err != nil {
		return nil, fmt.Errorf("read the definition of job %s: %w", v.Job.ID, err)
	}
	return shown, nil
}
