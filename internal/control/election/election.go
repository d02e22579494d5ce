// Package election decides which of the servers that share a database is active. The
// database is the judge: this package keeps a server on its roster, claims the lease
// when that is free, and renews it.
package election

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
)

const (
	// leaseLength and lookInterval add up to the time until a dead server is replaced.
	leaseLength   = 6 * time.Second
	renewInterval = time.Second
	lookInterval  = 250 * time.Millisecond
	// stepTimeout gives up on a connection that neither answers nor breaks.
	stepTimeout = 8 * time.Second
	// partingTimeout is how long a database that is away holds up a stop.
	partingTimeout = 2 * time.Second
	// restAfterFailure leaves the lease to the others when this server could not serve.
	restAfterFailure = 2 * time.Second
)

// Config is what an Election works with.
type Config struct {
	Store *store.Store
	// Self is this server, whose ID is filled in.
	Self model.Server
	// Serve does the active server's work, until its context ends with the lease or with Run.
	Serve func(context.Context, *store.Lease) error
	Log   *slog.Logger
}

// An Election is one server's part in it.
type Election struct {
	Config
	// These are Run's alone.
	announced, resting time.Time
	away               bool

	mu     sync.Mutex // guards the fields below
	roster model.Roster
	// changed is closed when roster is replaced.
	changed chan struct{}
}

// New returns an election, in which the server takes part while Run does.
func New(c Config) *Election {
	c.Self.ID = c.Store.ServerID()
	return &Election{Config: c, roster: model.Roster{Servers: []model.Server{c.Self}}, changed: make(chan struct{})}
}

// Roster returns the latest that was read, which has this server, and a channel that is
// closed when there is another.
func (e *Election) Roster() (model.Roster, <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.roster, e.changed
}

func (e *Election) publish(roster model.Roster) {
	if !slices.ContainsFunc(roster.Servers, func(s model.Server) bool { return s.ID == e.Self.ID }) {
		roster.Servers = append(roster.Servers, e.Self)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !reflect.DeepEqual(roster, e.roster) {
		close(e.changed)
		e.roster, e.changed = roster, make(chan struct{})
	}
}

// Run stands by and serves in turn until the context ends, and then hands over. It
// outlasts the database's absence, and fails only if a newer Berth has written that.
func (e *Election) Run(ctx context.Context) error {
	defer func() { _ = e.part(ctx, e.Store.Withdraw) }()
	for ctx.Err() == nil {
		var lease *store.Lease
		err := e.step(ctx, func(ctx context.Context) error {
			roster, err := e.look(ctx)
			if err == nil && (roster.Active == "" || roster.Active == e.Self.ID) && time.Now().After(e.resting) {
				lease, err = e.Store.Claim(ctx, leaseLength)
			}
			return err
		})
		if errors.As(err, new(store.FormatError)) {
			return err
		}
		if lease != nil {
			e.hold(ctx, lease)
		}
		select {
		case <-ctx.Done():
		case <-time.After(lookInterval):
		}
	}
	return nil
}

// hold serves for one epoch, and renews the lease until that has wound down.
func (e *Election) hold(ctx context.Context, lease *store.Lease) {
	e.Log.Info("this server is active", "epoch", lease.Epoch)
	roster, _ := e.Roster()
	roster.Active, roster.Epoch = e.Self.ID, lease.Epoch
	e.publish(roster)

	serving, stop := context.WithCancel(ctx)
	renewing, served := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	loops.Go(func() {
		defer stop()
		select {
		case <-lease.Done():
		case <-renewing.Done():
		}
	})
	loops.Go(func() { e.renew(renewing, lease) })
	failure := e.Serve(serving, lease)
	served()
	loops.Wait()

	switch lost := lease.Err(); {
	case ctx.Err() != nil:
	case lost != nil:
		e.Log.Warn("standing by; tasks run on", "reason", lost)
	case failure != nil:
		e.Log.Error("cannot serve; leaving that to another server for now", "error", failure)
		e.resting = time.Now().Add(restAfterFailure)
	}
	roster, _ = e.Roster()
	if roster.Active == e.Self.ID {
		roster.Active = ""
		e.publish(roster)
	}
	_ = e.part(ctx, lease.Release) // else it expires
}

func (e *Election) renew(ctx context.Context, lease *store.Lease) {
	for pause := renewInterval; ; {
		select {
		case <-time.After(pause):
		case <-lease.Done():
			return
		case <-ctx.Done():
			return
		}
		err := e.step(ctx, func(ctx context.Context) error {
			if err := lease.Renew(ctx); err != nil {
				return err
			}
			_, err := e.look(ctx)
			return err
		})
		if pause = renewInterval; err != nil {
			pause = lookInterval
		}
	}
}

// look reads the roster, and keeps this server on it.
func (e *Election) look(ctx context.Context) (roster model.Roster, err error) {
	if now := time.Now(); now.Sub(e.announced) >= renewInterval {
		if err := e.Store.Announce(ctx, e.Self, leaseLength); err != nil {
			return roster, err
		}
		e.announced = now
	}
	if roster, err = e.Store.Roster(ctx); err == nil {
		e.publish(roster)
	}
	return roster, err
}

// step logs only the first of a run of failures, and its end.
func (e *Election) step(ctx context.Context, do func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err := do(bounded)
	switch {
	case ctx.Err() != nil || errors.Is(err, model.ErrUnavailable): // the latter is the lease's end
	case err != nil && !e.away:
		e.away = true
		e.Log.Warn("the database does not answer; will keep trying", "error", err)
	case err == nil && e.away:
		e.away = false
		e.Log.Info("the database answers again")
	}
	return err
}

func (e *Election) part(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingTimeout)
	defer cancel()
	return do(ctx)
}
