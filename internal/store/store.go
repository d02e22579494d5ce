// Package store keeps the cluster's state in SQL: in SQLite for one server, or in
// PostgreSQL for several, of which the holder of a Lease may commit. What Commit has
// returned from survives a crash or a power cut. Plans are sealed, because they may
// hold credentials.
//
// Both databases get the same migrations and queries. The tests fail for a query
// that none of them has run on PostgreSQL.
package store

import (
	"context"
	"crypto/cipher"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"sync"

	_ "modernc.org/sqlite" // registers the driver
)

const readers = 4

// A Store is an open database.
type Store struct {
	writer *sql.DB
	reader *sql.DB
	sealer cipher.AEAD
	epoch  int64
	// postgres is nil for SQLite, which has no lease and prepares its own statements.
	postgres      *postgres
	lease         *Lease
	writes, reads prepared

	committing sync.Mutex // guards the fields below
	// revision is the database's, if revisionKnown.
	revision      int64
	revisionKnown bool
}

// Open opens or creates the SQLite database at path, migrates it, and fences off any
// earlier writer. keyFile is created along with a new database, and needed to open it again.
func Open(ctx context.Context, path, keyFile string) (*Store, error) {
	s := &Store{}
	if err := s.open(ctx, path, keyFile); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), s.Close())
	}
	return s, nil
}

func (s *Store) open(ctx context.Context, path, keyFile string) (err error) {
	source := "file:" + (&url.URL{Path: path}).EscapedPath() + "?_pragma=busy_timeout(10000)"
	if s.writer, err = sql.Open("sqlite", source+"&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_txlock=immediate"); err != nil {
		return err
	}
	s.writer.SetMaxOpenConns(1)
	if s.reader, err = sql.Open("sqlite", source+"&_pragma=query_only(true)"); err != nil {
		return err
	}
	s.reader.SetMaxOpenConns(readers)
	s.reader.SetMaxIdleConns(readers)

	if err := s.migrate(ctx); err != nil {
		return err
	}
	if err := s.loadKey(ctx, keyFile); err != nil {
		return err
	}
	return s.writer.QueryRowContext(ctx, `UPDATE cluster SET epoch = epoch + 1 RETURNING epoch`).Scan(&s.epoch)
}

// Close closes the database, also for the stores of its leases.
func (s *Store) Close() error {
	all := []*sql.DB{s.reader, s.writer}
	if s.postgres != nil {
		all = append(all, s.postgres.keeper)
	}
	var errs []error
	for _, db := range all {
		if db != nil {
			errs = append(errs, db.Close())
		}
	}
	return errors.Join(errs...)
}
