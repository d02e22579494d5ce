package store

import (
	"context"

	"github.com/berth/berth/internal/model"
)

// Imports returns the records of all imported images.
func (s *Store) Imports(ctx context.Context) ([]model.Import, error) {
	return records[model.Import](ctx, s, `SELECT record FROM imports`)
}

func writeImports(ctx context.Context, w *writer, c model.Changes) {
	for _, i := range c.Imports {
		w.exec(ctx, `INSERT INTO imports (namespace, name, record) VALUES ($1, $2, $3)
			ON CONFLICT (namespace, name) DO UPDATE SET record = excluded.record`,
			i.Namespace, i.Name, encode(w, i))
	}
	for _, key := range c.DeletedImports {
		w.exec(ctx, `DELETE FROM imports WHERE namespace = $1 AND name = $2`, key.Namespace, key.Name)
	}
}
