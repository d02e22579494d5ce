package store

import (
	"context"
	"database/sql"

	"github.com/berth/berth/internal/model"
)

// SweepJobs returns the jobs of a sweep, oldest first.
func (s *Store) SweepJobs(ctx context.Context, namespace, sweep string) ([]model.Job, error) {
	return records[model.Job](ctx, s, `SELECT record FROM jobs WHERE namespace = $1 AND sweep = $2 AND sweep <> '' ORDER BY created`, namespace, sweep)
}

// Sweeps returns the ids that start with prefix among those of a namespace's sweeps.
func (s *Store) Sweeps(ctx context.Context, namespace, prefix string) ([]string, error) {
	return query(ctx, s, func(rows *sql.Rows, id *string) error { return rows.Scan(id) },
		`SELECT DISTINCT sweep FROM jobs WHERE namespace = $1 AND sweep <> '' AND substr(sweep, 1, $2) = $3`, namespace, len(prefix), prefix)
}
