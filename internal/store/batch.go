package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// rowsAtOnce is fixed, so that each INSERT is prepared in only two sizes.
const rowsAtOnce = 16

var errNotAdvanced = errors.New("the epoch or the revision is another")

// commitBatch is PostgreSQL's way: all statements in one round trip, and COMMIT in a second.
//
// When a connection breaks, it tries again. advance then waits for the row that an
// earlier attempt may have locked, and the revision tells what became of that.
func (s *Store) commitBatch(statements []statement) error {
	var inDoubt bool // a COMMIT has been sent, and not answered
	err := s.lease.persist(func(ctx context.Context) error {
		conn, err := s.writer.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return conn.Raw(func(raw any) error {
			conn := raw.(*stdlib.Conn).Conn()
			err := s.sendBatch(ctx, conn, statements)
			if err == nil {
				inDoubt = true
				_, err = conn.Exec(ctx, `COMMIT`)
				return err
			}
			if _, rollback := conn.Exec(ctx, `ROLLBACK`); rollback != nil || !errors.Is(err, errNotAdvanced) {
				return errors.Join(err, rollback)
			}
			var epoch, revision int64
			switch err := conn.QueryRow(ctx, `SELECT epoch, revision FROM cluster`).Scan(&epoch, &revision); {
			case err != nil:
				return err
			case epoch != s.epoch:
				s.lease.end(ErrFenced)
			case inDoubt && revision == s.revision+1:
				return nil
			default:
				s.lease.end(fmt.Errorf("the database is at revision %d, not %d, as after a restore or a change to a replica that lagged", revision, s.revision))
			}
			return s.lease.Err()
		})
	})
	if refusal, ok := errors.AsType[*pgconn.PgError](err); err != nil && inDoubt || ok && refusal.Code == readOnly {
		s.lease.end(err)
		return s.lease.Err()
	}
	return err
}

func (s *Store) sendBatch(ctx context.Context, conn *pgx.Conn, statements []statement) error {
	var batch pgx.Batch
	batch.Queue(`BEGIN`)
	// Claim ends only the last holder's transaction. This is for one that arrives after that.
	batch.Queue(`SET LOCAL idle_in_transaction_session_timeout = '10s'`)
	batch.Queue(statements[0].query, statements[0].args...).Exec(func(tag pgconn.CommandTag) error {
		if tag.RowsAffected() == 0 {
			return errNotAdvanced
		}
		return nil
	})
	wide := map[string]string{}
	for rest := statements[1:]; len(rest) > 0; {
		first := rest[0]
		if !first.isRow || len(rest) < rowsAtOnce || slices.ContainsFunc(rest[:rowsAtOnce], func(s statement) bool { return s.query != first.query }) {
			batch.Queue(first.query, first.args...)
			rest = rest[1:]
			continue
		}
		if wide[first.query] == "" {
			wide[first.query] = strings.Replace(first.query, values(1, len(first.args)), values(rowsAtOnce, len(first.args)), 1)
		}
		args := make([]any, 0, rowsAtOnce*len(first.args))
		for _, row := range rest[:rowsAtOnce] {
			args = append(args, row.args...)
		}
		batch.Queue(wide[first.query], args...)
		rest = rest[rowsAtOnce:]
	}
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	return s.lease.Err()
}

// values returns "($1, $2), ($3, $4)" for two rows of two columns.
func values(rows, columns int) string {
	tuples := make([]string, rows)
	for row := range tuples {
		parameters := make([]string, columns)
		for column := range parameters {
			parameters[column] = "$" + strconv.Itoa(row*columns+column+1)
		}
		tuples[row] = "(" + strings.Join(parameters, ", ") + ")"
	}
	return strings.Join(tuples, ", ")
}
