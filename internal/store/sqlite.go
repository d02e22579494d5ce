package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"

	_ "modernc.org/sqlite" // registers the driver
)

const (
	readers      = 4
	sqliteTables = `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name`
)

func sqliteSource(path string) string {
	return "file:" + (&url.URL{Path: path}).EscapedPath() + "?_pragma=busy_timeout(10000)"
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
	source := sqliteSource(path)
	if s.writer, err = sql.Open("sqlite", source+"&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_pragma=cache_size(-16000)&_txlock=immediate"); err != nil {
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
