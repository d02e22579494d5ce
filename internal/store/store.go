// Package store keeps the cluster's state in SQL: in SQLite for one server, or in
// PostgreSQL for several, of which the holder of a Lease may commit. What Commit has
// returned from survives a crash or a power cut. Plans are sealed, because they may
// hold credentials.
//
// Both databases get the same migrations and queries. The tests fail for a query
// that none of them has run on PostgreSQL, unless its file's name has "sqlite" in it.
package store

import (
	"crypto/cipher"
	"database/sql"
	"errors"
	"sync"
)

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
