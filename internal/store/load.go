package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"time"
)

// loadRows is how many rows share an INSERT.
const loadRows = 64

// ErrNotBlank says that a server has used a database.
var ErrNotBlank = errors.New("there is a cluster in it")

// CheckKey reports whether a key file's contents open a Snapshot's DataKey.
func CheckKey(key, dataKey []byte) bool {
	wrapper, err := newSealer(key)
	if err == nil {
		_, err = wrapper.Open(nil, nil, dataKey, nil)
	}
	return err == nil
}

// CheckBlank changes nothing, and fails if Load would for the database's contents or for the format.
func (d Database) CheckBlank(ctx context.Context, format int64) error {
	conn, err := d.connect()
	if err != nil {
		return err
	}
	defer conn.db.Close()
	provider, err := newMigrator(conn.db, conn.isPostgres)
	if err != nil {
		return err
	}
	if sources := provider.ListSources(); format > sources[len(sources)-1].Version {
		return FormatError{format, sources[len(sources)-1].Version}
	}
	if _, err := os.Stat(d.Path); !conn.isPostgres && errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return conn.transact(ctx, func(tx *sql.Tx) error {
		_, err := conn.blankTables(ctx, tx, format)
		return err
	})
}

// transact commits unless do fails. On PostgreSQL, servers that start meanwhile wait for it.
func (d direct) transact(ctx context.Context, do func(*sql.Tx) error) error {
	tx, err := d.db.BeginTx(ctx, nil)
	if err == nil {
		defer func() { _ = tx.Rollback() }()
		if d.isPostgres {
			_, err = tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(setUpLock))
		}
	}
	if err == nil {
		err = do(tx)
	}
	if err == nil {
		err = tx.Commit()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", d.name, explain(err))
	}
	return nil
}

// blankTables returns the tables of a database that has none, or only what migrations make.
func (d direct) blankTables(ctx context.Context, tx *sql.Tx, format int64) ([]string, error) {
	tables, err := d.tables(ctx, tx)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(tables, "cluster") {
		if others := slices.DeleteFunc(tables, ofProcesses); len(others) > 0 {
			return nil, fmt.Errorf("it has the table %s, which is not Berth's; restore into an empty database", others[0])
		}
		return nil, nil
	}
	if !slices.Contains(tables, "cluster_identity") {
		// An earlier try was cut while it made the tables, unless a server has made its key.
		var keyed bool
		if err := tx.QueryRowContext(ctx, `SELECT data_key IS NOT NULL FROM cluster`).Scan(&keyed); err != nil || !keyed {
			return tables, err
		}
		return nil, ErrNotBlank
	}
	var (
		used  bool
		found int64
	)
	// A server that has been refused its blob store has made keys, but no cluster.
	switch err := tx.QueryRowContext(ctx, `SELECT cluster <> '', (SELECT max(version_id) FROM goose_db_version) FROM cluster_identity`).Scan(&used, &found); {
	case err != nil:
		return nil, err
	case used:
		return nil, ErrNotBlank
	case found > format:
		return nil, errors.New("it has tables of a later format than the backup's; restore into an empty database")
	}
	return tables, nil
}

// Load fills a blank database with a snapshot's rows in one transaction, under another
// identity, and leaves it at the snapshot's format for the next server to migrate. If the
// identity has no RestoredFrom, the snapshot's stays.
func (d Database) Load(ctx context.Context, format int64, rows iter.Seq2[Rows, error], id Identity) error {
	conn, err := d.connect()
	if err != nil {
		return err
	}
	defer conn.db.Close()
	provider, err := newMigrator(conn.db, conn.isPostgres)
	if err != nil {
		return err
	}
	if err := d.CheckBlank(ctx, format); err != nil {
		return err
	}
	if _, err := provider.UpTo(ctx, format); err != nil {
		return fmt.Errorf("make the tables of %s: %w", conn.name, explain(err))
	}
	return conn.transact(ctx, func(tx *sql.Tx) error {
		tables, err := conn.blankTables(ctx, tx, format)
		if err != nil {
			return err
		}
		for _, table := range slices.DeleteFunc(tables, ofProcesses) {
			if _, err := tx.ExecContext(ctx, `DELETE FROM `+quote(table)); err != nil {
				return err
			}
		}
		for batch, err := range rows {
			if err == nil {
				err = insert(ctx, tx, batch)
			}
			if err != nil {
				return err
			}
		}
		_, err = tx.ExecContext(ctx, `UPDATE cluster_identity SET cluster = $1, life = $2, blob_store = $3`, id.Owner.Cluster, id.Owner.Life, id.Owner.Store)
		if err == nil && !id.RestoredFrom.IsZero() {
			_, err = tx.ExecContext(ctx, `UPDATE cluster_identity SET restored_from = $1`, id.RestoredFrom.UnixNano())
		}
		if err == nil {
			err = disownRevisions(ctx, tx, time.Now())
		}
		return err
	})
}

func insert(ctx context.Context, tx *sql.Tx, batch Rows) error {
	var columns []string
	for _, column := range batch.Columns {
		columns = append(columns, quote(column))
	}
	for rows := range slices.Chunk(batch.Values, loadRows) {
		var args []any
		for _, cell := range slices.Concat(rows...) {
			args = append(args, cell.argument())
		}
		cleanText(args)
		statement := fmt.Sprintf(`INSERT INTO %s (%s) VALUES %s`, quote(batch.Table), strings.Join(columns, ", "), values(len(rows), len(columns)))
		if _, err := tx.ExecContext(ctx, statement, args...); err != nil {
			return fmt.Errorf("fill the table %s: %w", batch.Table, err)
		}
	}
	return nil
}
