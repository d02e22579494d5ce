package runner

import (
	"cmp"
	"fmt"
	"io/fs"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/driver"
)

// addSecrets gives a spec the values that came with the plan. They are in memory
// only, and a later agent gets them with the plan again.
func (t *task) addSecrets(spec *driver.Spec) error {
	for _, use := range t.spec.Secrets {
		switch value, exists := t.e.plan.SecretValues[use.ID][use.Key]; {
		case use.ForRegistry():
		case !exists:
			return fmt.Errorf("the key %s of the secret %s no longer exists", use.Key, use.Secret)
		case use.Env != "":
			spec.SecretEnv = append(spec.SecretEnv, model.Secret(use.Env+"="+string(value)))
		default:
			mode := fs.FileMode(cmp.Or(use.Mode, 0o400))
			spec.SecretFiles = append(spec.SecretFiles, driver.SecretFile{Path: use.Path, Mode: mode, Content: model.Secret(value)})
		}
	}
	return nil
}
