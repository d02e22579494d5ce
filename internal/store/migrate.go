package store

import (
	"bytes"
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"regexp"

	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrations embed.FS

// leaseFormat is the first that has a lease.
const leaseFormat = 9

// A FormatError says that a newer Berth has written the database.
type FormatError struct{ found, known int64 }

func (e FormatError) Error() string {
	return fmt.Sprintf("a newer Berth wrote it (format %d, and this one reads up to %d); upgrade Berth", e.found, e.known)
}

func newMigrator(db *sql.DB, isPostgres bool) (*goose.Provider, error) {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return nil, err
	}
	dialect := goose.DialectSQLite3
	if isPostgres {
		dialect, files = goose.DialectPostgres, bytewise{files}
	}
	return goose.NewProvider(dialect, db, files, goose.WithDisableGlobalRegistry(true))
}

func (s *Store) migrate(ctx context.Context) error {
	provider, err := newMigrator(s.writer, s.postgres != nil)
	if err != nil {
		return err
	}
	current, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current > known {
		return FormatError{current, known}
	}
	if s.postgres != nil {
		s.postgres.format = known
		if leaseFormat <= current && current < known {
			if err := s.refuseIfActive(ctx); err != nil {
				return err
			}
		}
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

// refuseIfActive keeps the tables from changing under an older server.
func (s *Store) refuseIfActive(ctx context.Context) error {
	roster, err := s.Roster(ctx)
	if active, ok := roster.ActiveServer(); ok {
		return fmt.Errorf("this Berth must change its format, and version %s on %s is using it; stop the older servers first (tasks run on)", active.Version, active.Host)
	}
	return err
}

// bytewise gives each TEXT column of the migrations SQLite's order, whatever the
// locale of the PostgreSQL database. Pages and sort keys depend on that order.
type bytewise struct{ fs.FS }

func (b bytewise) Open(name string) (fs.File, error) {
	file, err := b.FS.Open(name)
	if err != nil || name == "." {
		return file, err
	}
	text, err := io.ReadAll(file)
	return rewritten{file, bytes.NewReader(regexp.MustCompile(`\bTEXT\b`).ReplaceAll(text, []byte(`TEXT COLLATE "C"`)))}, err
}

type rewritten struct {
	fs.File
	text io.Reader
}

func (r rewritten) Read(p []byte) (int, error) { return r.text.Read(p) }
