package secrets

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
)

// Bind ties a plan's uses to the namespace's secrets. It returns the plan with a use
// for each variable, file and registry credential, and the ids that the job must
// record. It belongs in the decision that admits the job, so that no removal can come
// in between. What is missing or cannot be given is a model.ErrInvalid.
func Bind(state *ledger.State, namespace string, plan *model.Plan) (bound *model.Plan, ids []string, err error) {
	if !usesSecrets(plan) {
		return plan, nil, nil
	}
	b := binder{namespace: namespace, byName: state.Secrets[namespace]}
	bound = new(*plan)
	bound.Tasks = slices.Clone(plan.Tasks)
	used, total := map[string]bool{}, 0
	for i := range bound.Tasks {
		task := &bound.Tasks[i]
		if task.Secrets, err = b.task(task.Secrets); err != nil {
			return nil, nil, err
		}
		if total += len(task.Secrets); total > model.MaxPlanSecrets {
			return nil, nil, invalid("a job's ops can get at most %d variables and files from secrets together; name the keys that each needs", model.MaxPlanSecrets)
		}
		for _, use := range task.Secrets {
			used[use.ID] = true
		}
	}
	return bound, slices.Sorted(maps.Keys(used)), nil
}

func usesSecrets(plan *model.Plan) bool {
	for i := range plan.Tasks {
		if len(plan.Tasks[i].Secrets) > 0 {
			return true
		}
	}
	return false
}

type binder struct {
	namespace string
	// byID is made when a use first names no secret.
	byName, byID map[string]model.SecretSet
}

func (b *binder) lookup(name string) (model.SecretSet, bool) {
	if secret, ok := b.byName[name]; ok {
		return secret, true
	}
	if b.byID == nil {
		b.byID = map[string]model.SecretSet{}
		for _, secret := range b.byName {
			b.byID[secret.ID] = secret
		}
	}
	secret, ok := b.byID[name]
	return secret, ok
}

// task expands one task's uses. Of two with one target, the later stays.
func (b *binder) task(written []model.SecretUse) ([]model.SecretUse, error) {
	type target struct{ env, path, registry string }
	var uses []model.SecretUse
	places, count := map[target]int{}, 0
	for _, use := range written {
		expanded, err := b.expand(use)
		if err != nil {
			return nil, err
		}
		if count += len(expanded); count > model.MaxTaskSecrets {
			return nil, invalid("an op can get at most %d variables and files from secrets; name the keys that it needs", model.MaxTaskSecrets)
		}
		for _, use := range expanded {
			at := target{env: use.Env, path: use.Path}
			if use.ForRegistry() {
				at.registry = use.ID
			}
			if i, taken := places[at]; taken {
				uses[i] = use
			} else {
				places[at], uses = len(uses), append(uses, use)
			}
		}
	}
	return uses, nil
}

func (b *binder) expand(use model.SecretUse) ([]model.SecretUse, error) {
	secret, found := b.lookup(use.Secret)
	keys, inDirectory := secret.Keys, strings.HasSuffix(use.Path, "/")
	hasKey := slices.Contains(keys, use.Key)
	switch {
	case use.Optional && (!found || use.Key != "" && !hasKey):
		return nil, nil
	case !found:
		return nil, invalid("%s; make it with `berth secret create %s`", noSuchSecret(b.namespace, use.Secret), use.Secret)
	case hasKey:
		keys = []string{use.Key}
	case use.Key != "":
		return nil, invalid("the secret %s has no key %q; it has %s", secret.Name, use.Key, someKeys(secret))
	case len(keys) > 1 && (use.Env != "" || use.Path != "" && !inDirectory):
		return nil, invalid("the secret %s has several keys (%s); choose one, as in %s=%[1]s/%[4]s",
			secret.Name, someKeys(secret), cmp.Or(use.Env, use.Path), keys[0])
	}
	uses := make([]model.SecretUse, len(keys))
	for i, key := range keys {
		one := model.SecretUse{Secret: secret.Name, ID: secret.ID, Key: key, Env: use.Env, Mode: use.Mode}
		switch {
		case inDirectory:
			one.Path = path.Join(use.Path, key)
		case use.Path != "":
			one.Path = path.Clean(use.Path)
		case use.Env == "" && secret.Kind == model.SecretRegistry:
		case slices.Contains(secret.FileOnly, key):
			return nil, invalid("the key %s of the secret %s cannot be a variable, as it has a NUL byte or more than %s; give it as a file: /PATH=%[2]s/%[1]s",
				key, secret.Name, model.FormatBytes(maxVariable))
		default:
			one.Env = cmp.Or(use.Env, key)
		}
		uses[i] = one
	}
	return uses, nil
}
