package jobs

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/secrets"
	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
)

// bindSecrets returns a job and its plan as they are to be admitted. A definition that
// comes later may be written by someone with no role here, so it gets only the
// secrets that the submitter's flags named, and those are held from the submission on.
func bindSecrets(s *ledger.State, job model.Job, plan *model.Plan) (_ model.Job, _ *model.Plan, err error) {
	if plan.Overrides != nil {
		var flags flow.Overrides
		if err := json.Unmarshal(plan.Overrides, &flags); err != nil {
			return job, nil, err
		}
		_, job.Secrets, err = secrets.Bind(s, job.Namespace, &model.Plan{Tasks: []model.Task{{Secrets: flags.Secrets}}})
		return job, plan, err
	}
	allowed := job.Secrets
	if plan, job.Secrets, err = secrets.Bind(s, job.Namespace, plan); err != nil || job.Phase != model.JobAwaiting {
		return job, plan, err
	}
	for i := range plan.Tasks {
		for _, use := range plan.Tasks[i].Secrets {
			if !slices.Contains(allowed, use.ID) {
				return job, nil, model.Refuse(model.ErrInvalid, fmt.Errorf(
					"a definition that comes by logistics can use only secrets that its job was submitted with; run the stub with --secret %s", use.Secret))
			}
		}
	}
	return job, plan, nil
}
