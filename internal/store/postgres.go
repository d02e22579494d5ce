package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/berth/berth/internal/model"
)

const (
	connectTimeout  = 5 * time.Second
	postgresReaders = 8
	// setUpLock is the advisory lock under which a server migrates and makes the data key: "berth".
	setUpLock = 0x6265727468
	// writerName, with a server's id, names the sessions in which it commits.
	writerName = "berth writer "
	// readOnly is the code with which a database that has become read-only refuses a write.
	readOnly = "25006"
)

// Postgres says how to reach a PostgreSQL database. What it leaves out comes from
// libpq's variables and files, such as PGPASSWORD and ~/.pgpass.
type Postgres struct {
	URL model.Secret
	// Password, if set, goes before any other.
	Password model.Secret
}

// postgres is what a Store has only on PostgreSQL.
type postgres struct {
	// keeper serves the lease and the roster, which must never wait behind other work.
	keeper *sql.DB
	id     string
	name   string
	format int64
}

// OpenPostgres opens a database that other servers may be using or opening, and
// migrates it. The store can read; to commit, Claim the lease. keyFile is as for Open.
func OpenPostgres(ctx context.Context, database Postgres, keyFile string) (*Store, error) {
	config, err := database.parse()
	if err != nil {
		return nil, err
	}
	p := &postgres{id: strings.ToLower(rand.Text()[:12])}
	p.name = postgresName(config)
	p.keeper = connect(config, "berth lease "+p.id, 1)
	s := &Store{postgres: p, writer: connect(config, writerName+p.id, 2), reader: connect(config, "berth reader "+p.id, postgresReaders)}
	if err := s.setUp(ctx, keyFile); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", p.name, explain(err)), s.Close())
	}
	return s, nil
}

func postgresName(config *pgx.ConnConfig) string {
	return "postgres://" + config.User + "@" + net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))) + "/" + config.Database
}

// Name returns the address of a PostgreSQL database, without its password.
func (s *Store) Name() string { return s.postgres.name }

// ServerID returns the id under which a PostgreSQL store announces itself and claims the lease.
func (s *Store) ServerID() string { return s.postgres.id }

// parse quotes nothing in its errors: in a faulty URL any part may be the password.
func (p Postgres) parse() (*pgx.ConnConfig, error) {
	const form = "the database's URL must have the form postgres://USER@HOST:PORT/NAME?sslmode=verify-full"
	scheme, rest, _ := strings.Cut(string(p.URL), "://")
	if scheme != "postgres" && scheme != "postgresql" {
		return nil, errors.New(form)
	}
	if at := strings.LastIndex(rest, "@"); at >= 0 && strings.ContainsAny(rest[:at], "@/?#") {
		return nil, errors.New(form + "; in a password or a parameter, write @ / ? # as %40 %2F %3F %23")
	}
	config, err := pgx.ParseConfig(string(p.URL))
	if err != nil {
		return nil, errors.New(form + "; check its port, its parameters and the files that they name, and write % as %25")
	}
	if p.Password != "" {
		config.Password = string(p.Password)
	}
	if config.ValidateConnect == nil {
		// A connection to a former primary would stay in the pool, and read what is stale.
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	return config, nil
}

func connect(base *pgx.ConnConfig, name string, connections int) *sql.DB {
	config := base.Copy()
	config.RuntimeParams["application_name"] = name
	config.RuntimeParams["client_encoding"] = "UTF8"
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		// Every other value of synchronous_commit is at least as safe.
		_, err := conn.Exec(ctx, `SET default_transaction_isolation = 'read committed';
			SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`)
		return err
	}))
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return db
}

func (s *Store) setUp(ctx context.Context, keyFile string) error {
	lock, err := s.reader.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Rollback() }()
	var encoding string
	if err := lock.QueryRowContext(ctx, `SELECT current_setting('server_encoding') FROM pg_advisory_xact_lock($1)`, int64(setUpLock)).Scan(&encoding); err != nil {
		return err
	}
	if encoding != "UTF8" && encoding != "SQL_ASCII" {
		return fmt.Errorf("its encoding is %s, which cannot hold all text; make one with `createdb --encoding UTF8 --template template0`", encoding)
	}
	if err := s.migrate(ctx); err != nil {
		return err
	}
	return s.loadKey(ctx, keyFile)
}

// explain adds the way out to what commonly keeps a database from opening.
func explain(err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		remedy, known := map[string]string{
			"28P01": "give the password with --database-password-file, PGPASSWORD or ~/.pgpass",
			"28000": "check the user's name, sslmode and the database's pg_hba.conf",
			"3D000": "make it with `createdb --owner USER NAME`",
			"42501": "the user must own the database",
		}[refusal.Code]
		if known {
			return fmt.Errorf("%s; %s", refusal.Message, remedy)
		}
	} else if failure, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		cause := failure.Unwrap()
		if dial, ok := errors.AsType[*net.OpError](cause); ok {
			cause = dial // once, not for each way of trying
		}
		return fmt.Errorf("cannot reach it: %w; check that PostgreSQL runs there, is no replica, and accepts connections from this machine", cause)
	}
	return err
}

// passing reports whether an error is of the way to the database, not of the statement.
func passing(err error) bool {
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return true
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		const connection, rollback, shutdown = "08", "40", "57P"
		code := refusal.Code
		return strings.HasPrefix(code, connection) || strings.HasPrefix(code, rollback) || strings.HasPrefix(code, shutdown)
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, driver.ErrBadConn) || errors.Is(err, pgconn.ErrConnClosed)
}
