// Package store keeps the cluster's state in SQL. What Commit has returned from
// survives a crash or a power cut. Plans are sealed, because they may hold
// credentials.
package store

import (
	"context"
	"crypto/cipher"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // registers the driver
)

//go:embed migrations/*.sql
var migrations embed.FS

const readers = 4

// A Store is an open database. Opening one fences off any earlier writer.
type Store struct {
	writer *sql.DB
	reader *sql.DB
	epoch  int64
	sealer cipher.AEAD
}

// Open opens or creates the SQLite database at path and migrates it. keyFile is
// created along with a new database, and needed to open it again.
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

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, s.writer, files, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	current, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current > known {
		return fmt.Errorf("a newer Berth wrote it (format %d, and this one reads up to %d); upgrade Berth", current, known)
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

// Close closes the database.
func (s *Store) Close() error {
	var errs []error
	for _, db := range []*sql.DB{s.reader, s.writer} {
		if db != nil {
			errs = append(errs, db.Close())
		}
	}
	return errors.Join(errs...)
}
