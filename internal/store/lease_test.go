package store

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/internal/model"
)

// A fault takes the place of passing on a COMMIT. Both connections are closed after it.
type fault func(commit []byte, database net.Conn)

// openFaulty returns an active store whose next COMMIT meets the fault.
func openFaulty(t *testing.T, dir string, f fault) *Store {
	listener := got(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	r, armed := postgresRound, new(atomic.Bool)
	pass := func(client net.Conn) {
		defer client.Close()
		database, err := net.Dial("tcp", r.server.Address)
		if err != nil {
			return
		}
		defer database.Close()
		replies := make(chan struct{})
		go func() {
			defer close(replies)
			_, _ = io.Copy(client, database)
		}()
		for buffer := make([]byte, 1<<16); err == nil; {
			var n int
			if n, err = client.Read(buffer); bytes.HasSuffix(buffer[:n], []byte("COMMIT\x00")) && armed.Swap(false) {
				_ = database.SetReadDeadline(time.Unix(1, 0))
				<-replies
				_ = database.SetReadDeadline(time.Time{})
				f(buffer[:n], database)
				return
			}
			_, _ = database.Write(buffer[:n])
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go pass(client)
		}
	}()
	direct := r.url(t, dir)
	r.urls[dir] = strings.Replace(direct, r.server.Address, listener.Addr().String(), 1)
	s := open(t, dir)
	r.urls[dir] = direct
	armed.Store(true)
	return s
}

func wantEnded(t *testing.T, s *Store) {
	t.Helper()
	_, read := s.Live(t.Context())
	for what, err := range map[string]error{"read": read, "commit": s.Commit(t.Context(), wholeJob(9, 9)), "renewal": s.lease.Renew(t.Context())} {
		if !errors.Is(err, model.ErrUnavailable) {
			t.Errorf("a %s after the lease = %v, want ErrUnavailable", what, err)
		}
	}
	<-s.lease.Done()
}

func TestPostgresCommitTakesEffectOnceWhereverItsConnectionBreaks(t *testing.T) {
	for name, pass := range map[string]bool{"the COMMIT is lost": false, "its answer is lost": true} {
		t.Run(name, func(t *testing.T) {
			var struck atomic.Bool
			s := openFaulty(t, t.TempDir(), func(commit []byte, database net.Conn) {
				if struck.Store(true); pass {
					_, _ = database.Write(commit)
					_, _ = database.Read(make([]byte, 1))
				}
			})
			job := wholeJob(1, 1)
			must(t, errors.Join(s.Commit(t.Context(), job), s.Commit(t.Context(), wholeJob(2, 2))))
			equal(t, "events", job.Events, got(s.Events(t.Context(), job.Jobs[0].ID))(t))
			equal(t, "the fault struck", true, struck.Load())
		})
	}
}

func TestPostgresServerFrozenWithinACommitNeitherBlocksNorCommits(t *testing.T) {
	dir, ctx, frozen, thaw := t.TempDir(), t.Context(), make(chan struct{}), make(chan struct{})
	former := openFaulty(t, dir, func(commit []byte, database net.Conn) {
		close(frozen)
		<-thaw
		_, _ = database.Write(commit)
		_, _ = database.Read(make([]byte, 1))
	})
	stale, fresh, outcome := wholeJob(1, 1), wholeJob(1, 1), make(chan error)
	stale.Nodes, fresh.Jobs[0].Reason = []model.Node{{ID: "stale"}}, "fresh"
	go func() { outcome <- former.Commit(ctx, stale) }()
	<-frozen
	next := open(t, dir)
	must(t, next.Commit(ctx, fresh)) // the very rows that the frozen one had locked
	close(thaw)
	if err := <-outcome; !errors.Is(err, ErrFenced) {
		t.Errorf("the thawed commit = %v, want ErrFenced", err)
	}
	equal(t, "live", model.Changes{Jobs: fresh.Jobs, Allocations: fresh.Allocations}, got(next.Live(ctx))(t))
	wantEnded(t, former)
}

func TestPostgresLeaseIsHeldUntilItIsReleased(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	active, standby := open(t, dir), got(postgresRound.open(t, dir))(t)
	expire(t, active)
	must(t, errors.Join(active.lease.Renew(ctx), active.Confirm(ctx)))
	if got(standby.Claim(ctx, time.Hour))(t) != nil || !errors.Is(standby.Commit(ctx, wholeJob(1, 1)), ErrFenced) {
		t.Fatal("a standby took a lease that had been renewed, or committed without one")
	}
	must(t, active.lease.Release(ctx))
	wantEnded(t, active)
	equal(t, "epoch", active.epoch+1, got(standby.Claim(ctx, time.Hour))(t).Epoch)
	must(t, active.lease.Release(ctx))
	equal(t, "the holder after a late release", standby.ServerID(), got(standby.Roster(ctx))(t).Active)
}

// As when a virtual machine is paused, clocks and all.
func TestPostgresFormerHolderFindsOutWithoutItsClock(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	confirming, renewing, _ := open(t, dir), open(t, dir), open(t, dir)
	if confirmed, renewed := confirming.Confirm(ctx), renewing.lease.Renew(ctx); !errors.Is(confirmed, ErrFenced) || !errors.Is(renewed, ErrFenced) {
		t.Errorf("Confirm = %v and Renew = %v, want ErrFenced", confirmed, renewed)
	}
}

func TestPostgresLeaseThatIsNotRenewedLapses(t *testing.T) {
	lease := got(got(postgresRound.open(t, t.TempDir()))(t).Claim(t.Context(), time.Millisecond))(t)
	<-lease.Done()
	wantEnded(t, lease.Store)
}

func TestPostgresThatHasLostCommitsEndsTheLease(t *testing.T) {
	s := open(t, t.TempDir())
	must(t, s.Commit(t.Context(), wholeJob(1, 1)))
	got(s.writer.Exec(`UPDATE cluster SET revision = 0`))(t)
	wantNotFound(s.Job(t.Context(), "x"))(t)
	if err := s.Commit(t.Context(), wholeJob(2, 2)); err == nil {
		t.Error("the store went on from a state that the database does not have")
	}
	wantEnded(t, s)
}

func TestPostgresRestartIsWaitedOut(t *testing.T) {
	s, ctx, before, during := open(t, t.TempDir()), t.Context(), wholeJob(1, 1), wholeJob(2, 2)
	must(t, s.Commit(ctx, before))
	postgresRound.server.Stop()
	outcomes := make(chan error)
	go func() { outcomes <- s.Commit(ctx, during) }()
	go func() {
		_, err := s.Job(ctx, before.Jobs[0].ID)
		outcomes <- err
	}()
	must(t, errors.Join(postgresRound.server.Start(), <-outcomes, <-outcomes))
	equal(t, "job", during.Jobs[0], got(s.Job(ctx, during.Jobs[0].ID))(t))
}
