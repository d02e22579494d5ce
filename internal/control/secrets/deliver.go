package secrets

import (
	"context"
	"errors"
	"slices"

	"github.com/berth/berth/internal/model"
)

// A Vault has the sealed values.
type Vault interface {
	SecretValues(ctx context.Context, id string) (model.SecretValues, error)
}

// Deliver returns a bound plan for its node: with the values of just the keys that
// its tasks use, and its registry secrets as the first of its credentials. A secret
// that has gone since the job ended is left out, which fails a task that needs it.
func Deliver(ctx context.Context, vault Vault, plan *model.Plan) (*model.Plan, error) {
	if !usesSecrets(plan) {
		return plan, nil
	}
	filled := new(*plan)
	filled.SecretValues = map[string]model.SecretValues{}
	opened, registries := map[string]model.SecretValues{}, map[string]bool{}
	for i := range plan.Tasks {
		for _, use := range plan.Tasks[i].Secrets {
			if _, known := opened[use.ID]; !known {
				values, err := vault.SecretValues(ctx, use.ID)
				if err != nil && !errors.Is(err, model.ErrNotFound) {
					return nil, err
				}
				opened[use.ID], filled.SecretValues[use.ID] = values, model.SecretValues{}
			}
			switch value, exists := opened[use.ID][use.Key]; {
			case !exists:
			case !use.ForRegistry():
				filled.SecretValues[use.ID][use.Key] = value
			case !registries[use.ID]:
				credentials, err := registryCredentials(value)
				if err != nil {
					return nil, err
				}
				registries[use.ID], filled.Credentials = true, slices.Concat(credentials, filled.Credentials)
			}
		}
	}
	return filled, nil
}
