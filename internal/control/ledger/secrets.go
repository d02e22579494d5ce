package ledger

import "github.com/berth/berth/internal/model"

// Secrets are the records of all secrets, by namespace and then by name. A namespace
// with none has no entry.
type Secrets map[string]map[string]model.SecretSet

func (s Secrets) apply(c model.Changes) {
	for _, secret := range c.Secrets {
		if s[secret.Namespace] == nil {
			s[secret.Namespace] = map[string]model.SecretSet{}
		}
		s[secret.Namespace][secret.Name] = secret.SecretSet
	}
	for _, secret := range c.DeletedSecrets {
		if delete(s[secret.Namespace], secret.Name); len(s[secret.Namespace]) == 0 {
			delete(s, secret.Namespace)
		}
	}
}
