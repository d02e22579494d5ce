package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/berth/berth/internal/model"
)

// ErrFenced says that another server has become the active one.
var ErrFenced = errors.New("another server has taken over the database")

// advance opens every commit. It changes no row if the epoch or the revision is not as expected.
const advance = `UPDATE cluster SET revision = revision + 1 WHERE epoch = $1 AND revision = $2`

// Commit applies the changes in one transaction, under the next revision. If it fails
// and the store's lease lasts, nothing was applied: a commit whose outcome cannot be
// found out ends the lease.
func (s *Store) Commit(ctx context.Context, changes model.Changes) (err error) {
	s.committing.Lock()
	defer s.committing.Unlock()
	if s.postgres != nil && s.lease == nil {
		return ErrFenced
	}
	if !s.revisionKnown {
		s.revision, err = only(query(ctx, s, func(rows *sql.Rows, r *int64) error { return rows.Scan(r) }, `SELECT revision FROM cluster`))
	}
	w := &writer{store: s, err: err}
	w.exec(ctx, advance, s.epoch, s.revision)
	s.write(ctx, w, changes, s.revision+1)
	switch {
	case w.err != nil:
		err = w.err
	case s.postgres != nil:
		err = s.commitBatch(w.statements)
	default:
		err = s.commitEach(ctx, w.statements)
	}
	if s.revisionKnown = err == nil; err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	s.revision++
	return nil
}

// commitEach is SQLite's way, where a statement costs no round trip.
func (s *Store) commitEach(ctx context.Context, statements []statement) error {
	tx, err := s.writer.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	var bound *sql.Stmt
	for i, next := range statements {
		if i == 0 || next.prepared != statements[i-1].prepared {
			bound = tx.StmtContext(ctx, next.prepared)
		}
		result, err := bound.ExecContext(ctx, next.args...)
		if err != nil {
			return err
		}
		if i == 0 {
			if changed, _ := result.RowsAffected(); changed == 0 {
				return ErrFenced
			}
		}
	}
	return tx.Commit()
}

// A writer gathers the statements of a commit, and keeps the first error.
type writer struct {
	store      *Store
	statements []statement
	err        error
}

type statement struct {
	query string
	args  []any
	// prepared is for SQLite; PostgreSQL's driver keeps its own.
	prepared *sql.Stmt
	isRow    bool
}

func (w *writer) exec(ctx context.Context, query string, args ...any) {
	w.add(ctx, statement{query: query, args: args})
}

// row is exec for an INSERT whose VALUES are its parameters in order, and whose key no
// other row of the commit has. Such rows may share a statement.
func (w *writer) row(ctx context.Context, query string, args ...any) {
	w.add(ctx, statement{query: query, args: args, isRow: true})
}

func (w *writer) add(ctx context.Context, next statement) {
	if s := w.store; w.err == nil && s.postgres == nil {
		next.prepared, w.err = s.writes.get(ctx, s.writer, next.query)
	}
	cleanText(next.args)
	w.statements = append(w.statements, next)
}

func encode[T any](w *writer, record T) string {
	data, err := json.Marshal(record)
	if w.err == nil {
		w.err = err
	}
	return string(data)
}

// latest leaves out the records that a later one replaces.
func latest[T any, K comparable](records []T, key func(T) K) []T {
	if len(records) < 2 {
		return records
	}
	seen, kept := make(map[K]bool, len(records)), make([]T, 0, len(records))
	for _, record := range slices.Backward(records) {
		if k := key(record); !seen[k] {
			seen[k], kept = true, append(kept, record)
		}
	}
	slices.Reverse(kept)
	return kept
}

// cleanText replaces what PostgreSQL refuses in text, and a task or a caller may well
// supply: NUL, and bytes that are not UTF-8. One such event would fail its whole group.
func cleanText(args []any) {
	for i, arg := range args {
		if text, ok := arg.(string); ok && (strings.IndexByte(text, 0) >= 0 || !utf8.ValidString(text)) {
			args[i] = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
		}
	}
}

// prepared keeps the statements of one pool, which closes them.
type prepared struct{ byQuery sync.Map }

func (p *prepared) get(ctx context.Context, db *sql.DB, query string) (*sql.Stmt, error) {
	if known, ok := p.byQuery.Load(query); ok {
		return known.(*sql.Stmt), nil
	}
	made, err := db.PrepareContext(ctx, query)
	if err == nil {
		p.byQuery.Store(query, made)
	}
	return made, err
}
