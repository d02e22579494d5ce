package store

import (
	"context"

	"github.com/berth/berth/internal/model"
)

func secretLabel(id string) string { return "secret/" + id }

func (s *Store) writeSecrets(ctx context.Context, w *writer, c model.Changes) {
	for _, secret := range c.Secrets {
		w.exec(ctx, `INSERT INTO secrets (id, record, sealed) VALUES ($1, $2, $3)
			ON CONFLICT (id) DO UPDATE SET record = excluded.record, sealed = excluded.sealed`,
			secret.ID, encode(w, secret.SecretSet), s.seal(secretLabel(secret.ID), []byte(encode(w, secret.Values))))
	}
	for _, secret := range c.DeletedSecrets {
		w.exec(ctx, `DELETE FROM secrets WHERE id = $1`, secret.ID)
	}
}

// liveSecrets returns every secret, without its values.
func (s *Store) liveSecrets(ctx context.Context) ([]model.FilledSecret, error) {
	return records[model.FilledSecret](ctx, s, `SELECT record FROM secrets`)
}

// SecretValues returns the values of the secret with this id, or model.ErrNotFound.
func (s *Store) SecretValues(ctx context.Context, id string) (model.SecretValues, error) {
	return unsealed[model.SecretValues](ctx, s, secretLabel(id), `SELECT sealed FROM secrets WHERE id = $1`, id)
}
