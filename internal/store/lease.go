package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/model"
)

const (
	// clock is the database's time in Unix milliseconds. No server's clock is compared with another's.
	clock = `(extract(epoch FROM clock_timestamp()) * 1000)::bigint`
	// retryPause lies between attempts to reach the database.
	retryPause = 50 * time.Millisecond
	// patience bounds a read or a commit whose connection neither answers nor breaks.
	patience = 30 * time.Second
)

var errLapsed = errors.New("the database did not renew its lease in time")

// A Lease makes one server the active one, for one epoch. Once it has ended it stays so.
type Lease struct {
	// Store commits and reads only while the lease lasts, and meanwhile waits out a
	// database that is away.
	Store *Store
	Epoch int64

	length time.Duration
	// until is a little before the database lets the lease expire.
	until atomic.Pointer[time.Time]
	timer *time.Timer
	ended context.Context
	end   context.CancelCauseFunc
}

// Claim takes the lease of a PostgreSQL store under a new epoch, or returns nil if
// another server holds it. A FormatError is final.
func (s *Store) Claim(ctx context.Context, length time.Duration) (*Lease, error) {
	p := s.postgres
	// A holder that froze within a commit would keep its rows locked for good.
	_, err := p.keeper.ExecContext(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity, lease
		WHERE datname = current_database() AND application_name = $1 || holder AND xact_start IS NOT NULL
		AND (holder = $2 OR expires < `+clock+`)`, writerName, p.id)
	if err != nil {
		return nil, fmt.Errorf("end the commits of the last active server: %w", err)
	}
	var format int64
	if err := p.keeper.QueryRowContext(ctx, `SELECT max(version_id) FROM goose_db_version`).Scan(&format); err != nil {
		return nil, err
	}
	if format > p.format {
		return nil, FormatError{format, p.format}
	}
	asked := time.Now()
	held := &Store{writer: s.writer, reader: s.reader, sealer: s.sealer, postgres: p}
	err = p.keeper.QueryRowContext(ctx, `WITH won AS (
			UPDATE lease SET holder = $1, expires = `+clock+` + $2 WHERE holder = $1 OR expires < `+clock+` RETURNING holder)
		UPDATE cluster SET epoch = epoch + 1 FROM won RETURNING epoch`, p.id, length.Milliseconds()).Scan(&held.epoch)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("claim the lease: %w", err)
	}
	l := &Lease{Store: held, Epoch: held.epoch, length: length}
	held.lease = l
	l.ended, l.end = context.WithCancelCause(context.Background())
	l.timer = time.AfterFunc(length, func() { l.end(errLapsed) })
	l.extend(asked)
	return l, nil
}

func (l *Lease) extend(asked time.Time) {
	until := asked.Add(l.length - l.length/8)
	l.until.Store(&until)
	l.timer.Reset(time.Until(until))
}

// Renew makes the lease last for its length from now.
func (l *Lease) Renew(ctx context.Context) error {
	if err := l.Err(); err != nil {
		return err
	}
	p, asked := l.Store.postgres, time.Now()
	err := p.keeper.QueryRowContext(ctx, `UPDATE lease SET expires = `+clock+` + $3
		FROM cluster WHERE holder = $1 AND epoch = $2 RETURNING holder`, p.id, l.Epoch, l.length.Milliseconds()).Scan(new(string))
	if errors.Is(err, sql.ErrNoRows) {
		l.end(ErrFenced)
	} else if err == nil && l.Err() == nil {
		l.extend(asked)
	}
	if lost := l.Err(); lost != nil {
		return lost
	}
	return err
}

// Release ends the lease, so that another server need not wait for it to expire.
func (l *Lease) Release(ctx context.Context) error {
	l.timer.Stop()
	l.end(errors.New("it has handed over"))
	p := l.Store.postgres
	_, err := p.keeper.ExecContext(ctx, `UPDATE lease SET expires = 0 FROM cluster WHERE holder = $1 AND epoch = $2`, p.id, l.Epoch)
	return err
}

// Done is closed when the lease has ended.
func (l *Lease) Done() <-chan struct{} { return l.ended.Done() }

// Err is nil while the lease lasts, and then matches model.ErrUnavailable. Unlike Done,
// it is right in the first instant after the process has been thawed.
func (l *Lease) Err() error {
	// The monotonic clock stands still while a machine sleeps; the other may be set back.
	if now, until := time.Now(), *l.until.Load(); now.After(until) || now.Round(0).After(until.Round(0)) {
		l.end(errLapsed)
	}
	if cause := context.Cause(l.ended); cause != nil {
		return model.Refuse(model.ErrUnavailable, fmt.Errorf("this server is no longer the active one: %w", cause))
	}
	return nil
}

// persist repeats an attempt for as long as the lease lasts and the database cannot be reached.
func (l *Lease) persist(attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(l.ended, patience)
	defer cancel()
	for l.Err() == nil {
		err := attempt(ctx)
		if err == nil || ctx.Err() == nil && !passing(err) {
			return err
		}
		select {
		case <-ctx.Done():
			l.end(fmt.Errorf("the database has not answered for %s: %w", patience, err))
		case <-time.After(retryPause):
		}
	}
	return l.Err()
}

// Confirm returns nil if no other server had become active when it was called. Under a
// lease it asks the database, and so relies on no clock.
func (s *Store) Confirm(ctx context.Context) error {
	if s.lease == nil {
		return nil
	}
	epoch, err := only(query(ctx, s, func(rows *sql.Rows, epoch *int64) error { return rows.Scan(epoch) }, `SELECT epoch FROM cluster`))
	if err != nil {
		return err
	}
	if epoch != s.epoch {
		s.lease.end(ErrFenced)
	}
	return s.lease.Err()
}
