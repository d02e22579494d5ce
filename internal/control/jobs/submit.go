package jobs

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/image"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

const maxName = 256

// A Submission is a job to be: a Command if there is one, or else a Definition.
type Submission struct {
	Name       string
	Definition []byte
	Command    *flow.Command
	Overrides  flow.Overrides
}

// Submit returns the id of a job that is durably accepted. It fails with
// model.ErrInvalid for a faulty one, and model.ErrConflict if no node can honour it.
func (s *Service) Submit(ctx context.Context, sub Submission) (id string, warnings []string, err error) {
	s.compiling.Lock()
	compiled, err := compile(sub)
	s.compiling.Unlock()
	if err != nil {
		return "", nil, model.Refuse(model.ErrInvalid, err)
	}
	job := model.Job{
		ID:        model.NewID(s.Now(), rand.Uint64()),
		Namespace: model.DefaultNamespace,
		Name:      sub.Name,
		Demand:    demand(&compiled.Plan, cmp.Or(compiled.Pool, model.DefaultPool)),
		Retries:   compiled.Retries,
	}
	return job.ID, compiled.Warnings, s.Ledger.Commit(ctx, admit(job, &compiled.Plan))
}

func compile(sub Submission) (compiled flow.Compiled, err error) {
	if len(sub.Name) > maxName {
		return compiled, fmt.Errorf("the job's name is longer than %d bytes", maxName)
	}
	if sub.Command != nil {
		compiled, err = flow.CompileCommand(*sub.Command, sub.Overrides)
	} else {
		compiled, err = compileDefinition(sub.Definition, sub.Overrides)
	}
	if err != nil {
		return compiled, err
	}
	for _, task := range compiled.Plan.Tasks {
		if c := task.Action.Container; c != nil {
			if err := image.CheckReference(c.Image); err != nil {
				return compiled, fmt.Errorf("op %q: %w", task.Name, err)
			}
		}
	}
	return compiled, nil
}

func compileDefinition(file []byte, overrides flow.Overrides) (flow.Compiled, error) {
	definition, problems := jobspec.Parse(file, jobspec.Options{Variables: overrides.Variables})
	if err := problems.Err(); err != nil {
		return flow.Compiled{}, err
	}
	compiled, err := flow.Compile(definition, overrides)
	for _, warning := range problems.Warnings() {
		compiled.Warnings = append(compiled.Warnings, warning.String())
	}
	return compiled, err
}
