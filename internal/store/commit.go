package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/berth/berth/internal/model"
)

// ErrFenced says that another server has opened the database since this one did.
var ErrFenced = errors.New("another server has taken over the database")

// Commit applies the changes in one transaction, under the next revision.
func (s *Store) Commit(ctx context.Context, changes model.Changes) error {
	tx, err := s.writer.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("begin commit: %w", err)
	}
	defer func() { _ = tx.Rollback() }()

	var revision int64
	err = tx.QueryRowContext(ctx, `UPDATE cluster SET revision = revision + 1 WHERE epoch = $1 RETURNING revision`, s.epoch).Scan(&revision)
	if errors.Is(err, sql.ErrNoRows) {
		return ErrFenced
	}
	w := writer{tx: tx, err: err}
	s.write(ctx, &w, changes, revision)
	if w.err == nil {
		w.err = tx.Commit()
	}
	if w.err != nil {
		return fmt.Errorf("commit: %w", w.err)
	}
	return nil
}

func (s *Store) write(ctx context.Context, w *writer, c model.Changes, revision int64) {
	for _, node := range c.Nodes {
		w.exec(ctx, `INSERT INTO nodes (id, record) VALUES ($1, $2)
			ON CONFLICT (id) DO UPDATE SET record = excluded.record`,
			node.ID, encode(w, node))
	}
	for _, job := range c.Jobs {
		w.exec(ctx, `INSERT INTO jobs (sort_key, id, namespace, created, ended, record) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (sort_key) DO UPDATE SET ended = excluded.ended, record = excluded.record`,
			model.SortKey(job.ID), job.ID, job.Namespace, job.CreatedAt.UnixNano(), job.Phase.Ended(), encode(w, job))
	}
	for _, p := range c.Plans {
		w.exec(ctx, `INSERT INTO plans (owner, sealed) VALUES ($1, $2)
			ON CONFLICT (owner) DO UPDATE SET sealed = excluded.sealed`,
			model.SortKey(p.Owner), s.seal(p.Owner, []byte(encode(w, p.Plan))))
	}
	for _, r := range c.Routes {
		w.exec(ctx, `INSERT INTO routes (endpoint, job, owner, task, port) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
			strings.ToLower(r.Endpoint), r.Job, model.SortKey(r.Job), r.Task, r.Port)
	}
	s.writeSecrets(ctx, w, c)
	for _, pool := range c.Pools {
		w.exec(ctx, `INSERT INTO pools (name, sealed) VALUES ($1, $2)
			ON CONFLICT (name) DO UPDATE SET sealed = excluded.sealed`,
			pool.Name, s.seal("pool/"+pool.Name, []byte(encode(w, pool))))
	}
	for _, token := range c.Tokens {
		w.exec(ctx, `INSERT INTO tokens (id, record) VALUES ($1, $2)
			ON CONFLICT (id) DO UPDATE SET record = excluded.record`,
			token.ID, encode(w, token))
	}
	for _, id := range c.DeletedTokens {
		w.exec(ctx, `DELETE FROM tokens WHERE id = $1`, id)
	}
	for _, namespace := range c.Namespaces {
		w.exec(ctx, `INSERT INTO namespaces (name, record) VALUES ($1, $2)
			ON CONFLICT (name) DO UPDATE SET record = excluded.record`,
			namespace.Name, encode(w, namespace))
	}
	for _, r := range c.QuotaRefusals {
		w.exec(ctx, `INSERT INTO quota_refusals (namespace, at, id, record) VALUES ($1, $2, $3, $4)`, r.Namespace, r.At.UnixNano(), r.ID, encode(w, r))
	}
	for _, token := range c.JoinTokens {
		w.exec(ctx, `INSERT INTO join_tokens (id, record) VALUES ($1, $2)
			ON CONFLICT (id) DO UPDATE SET record = excluded.record`,
			token.ID, encode(w, token))
	}
	for _, id := range c.DeletedJoinTokens {
		w.exec(ctx, `DELETE FROM join_tokens WHERE id = $1`, id)
	}
	for _, id := range c.DeletedNodes {
		w.exec(ctx, `DELETE FROM nodes WHERE id = $1`, id)
	}
	for _, a := range c.Allocations {
		w.exec(ctx, `INSERT INTO allocations (sort_key, owner, released, record) VALUES ($1, $2, $3, $4)
			ON CONFLICT (sort_key) DO UPDATE SET released = excluded.released, record = excluded.record`,
			model.SortKey(a.ID), model.SortKey(a.Owner), a.Status.Phase == model.AllocationReleased, encode(w, a))
	}
	for _, group := range c.Tasks {
		for _, task := range group.Tasks {
			w.exec(ctx, `INSERT INTO tasks (allocation, position, revision, record) VALUES ($1, $2, $3, $4)
				ON CONFLICT (allocation, position) DO UPDATE SET revision = excluded.revision, record = excluded.record`,
				model.SortKey(group.Allocation), task.Index, revision, encode(w, task))
		}
	}
	for i, event := range c.Events {
		w.exec(ctx, `INSERT INTO events (subject, revision, position, at, message) VALUES ($1, $2, $3, $4, $5)`,
			model.SortKey(event.Subject), revision, i, event.At.UnixNano(), event.Message)
	}
	for _, id := range c.DeletedJobs {
		key := model.SortKey(id)
		w.exec(ctx, `DELETE FROM tasks WHERE allocation IN (SELECT sort_key FROM allocations WHERE owner = $1)`, key)
		w.exec(ctx, `DELETE FROM allocations WHERE owner = $1`, key)
		w.exec(ctx, `DELETE FROM plans WHERE owner = $1`, key)
		w.exec(ctx, `DELETE FROM routes WHERE owner = $1`, key)
		w.exec(ctx, `DELETE FROM events WHERE subject = $1`, key)
		w.exec(ctx, `DELETE FROM jobs WHERE sort_key = $1`, key)
	}
}

// A writer runs statements until one fails, and keeps that error.
type writer struct {
	tx  *sql.Tx
	err error
}

func (w *writer) exec(ctx context.Context, query string, args ...any) {
	if w.err == nil {
		_, w.err = w.tx.ExecContext(ctx, query, args...)
	}
}

func encode[T any](w *writer, record T) string {
	data, err := json.Marshal(record)
	if w.err == nil {
		w.err = err
	}
	return string(data)
}
