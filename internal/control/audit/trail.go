// Package audit keeps the record of who changed what, and of who was turned away.
//
// The record of a change to the cluster's state is in that change's own commit, so it
// is never lost and costs no sync. Other records are written within a second or so.
// Refusals that repeat are counted instead of listed, and only so many records of
// strangers are kept, so that they can neither fill the disk nor push others out.
package audit

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
)

const (
	writeDelay = time.Second
	trimEvery  = 6 * time.Hour
	// maxUnwritten bounds what waits for a database that takes no writes.
	maxUnwritten = 50_000

	// In one window, a caller gets up to maxDistinct records of refusals. All strangers
	// count as one caller.
	window      = time.Minute
	maxDistinct = 30
	// maxStrangers bounds the stored records of callers without a valid credential.
	maxStrangers = 10_000
)

// A Trail writes while Run does. A nil one records nothing.
type Trail struct {
	ledger    *ledger.Ledger
	store     *store.Store
	now       func() time.Time
	retention time.Duration
	wake      chan struct{}
	dropped   atomic.Int64
	writing   sync.Mutex // keeps the versions of a record in order

	mu        sync.Mutex                   // guards the fields below
	unwritten map[string]model.AuditRecord // by id
	windowEnd time.Time
	// refusals are those of this window, by caller and then by all but their id and time.
	refusals map[string]map[model.AuditRecord]model.AuditRecord
}

// New returns a trail that keeps records for as long as retention.
func New(l *ledger.Ledger, s *store.Store, now func() time.Time, retention time.Duration) *Trail {
	return &Trail{ledger: l, store: s, now: now, retention: retention, wake: make(chan struct{}, 1), unwritten: map[string]model.AuditRecord{}}
}

func (t *Trail) stamp(r model.AuditRecord) model.AuditRecord {
	r.At = t.now()
	r.ID = model.NewID(r.At, rand.Uint64())
	return r
}

// Refuse records a call that ended in an error before it changed anything.
func (t *Trail) Refuse(r model.AuditRecord, err error) {
	if t == nil {
		return
	}
	r.ID, r.At = "", time.Time{}
	r.Verdict, r.Reason = judge(err)
	caller := r.Principal
	if r.Verdict == model.VerdictUnauthenticated { // the rest is as a stranger pleases
		caller, r.Namespace, r.Subject, r.Detail = "", model.Platform, "", ""
	}
	r = scrub(r)

	t.mu.Lock()
	defer t.mu.Unlock()
	if now := t.now(); !now.Before(t.windowEnd) {
		t.windowEnd, t.refusals = now.Add(window), map[string]map[model.AuditRecord]model.AuditRecord{}
	}
	seen := t.refusals[caller]
	if seen == nil {
		seen = map[model.AuditRecord]model.AuditRecord{}
		t.refusals[caller] = seen
	}
	if _, repeated := seen[r]; !repeated && len(seen) >= maxDistinct {
		r = model.AuditRecord{Principal: caller, Action: "(various)", Verdict: r.Verdict, Reason: "too many in one minute to list"}
	}
	first, repeated := seen[r]
	if first.Repeats++; !repeated {
		first = t.stamp(r)
	}
	seen[r] = first
	t.queueLocked(first)
}

func (t *Trail) queue(r model.AuditRecord) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queueLocked(r)
}

func (t *Trail) queueLocked(r model.AuditRecord) {
	if _, replaces := t.unwritten[r.ID]; !replaces && len(t.unwritten) >= maxUnwritten {
		t.dropped.Add(1)
		return
	}
	t.unwritten[r.ID] = r
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// Run writes records until the context ends, and then those that are left.
func (t *Trail) Run(ctx context.Context, log *slog.Logger) error {
	// The first trim comes early, for a server that never runs for long.
	trim := time.NewTimer(window)
	defer trim.Stop()
	for stopping := false; !stopping; {
		due := false
		select {
		case <-ctx.Done():
		case <-trim.C:
			due = true
			trim.Reset(trimEvery)
		case <-t.wake:
			select { // for others to share the commit
			case <-time.After(writeDelay):
			case <-ctx.Done():
			}
		}
		stopping = ctx.Err() != nil
		if err := t.write(context.WithoutCancel(ctx), due); err != nil {
			log.Warn("audit records wait to be written", "error", err)
		} else if dropped := t.dropped.Swap(0); dropped > 0 {
			log.Error("audit records were lost while the database took no writes", "records", dropped)
		}
	}
	return nil
}

func (t *Trail) write(ctx context.Context, trim bool) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	t.mu.Lock()
	changes := model.Changes{Audit: slices.Collect(maps.Values(t.unwritten))}
	clear(t.unwritten)
	t.mu.Unlock()

	if trim || slices.ContainsFunc(changes.Audit, func(r model.AuditRecord) bool { return r.Verdict == model.VerdictUnauthenticated }) {
		changes.AuditTrims = []model.AuditTrim{{Before: t.now().Add(-t.retention), Strangers: maxStrangers}}
	}
	if changes.Empty() {
		return nil
	}
	err := t.ledger.Commit(ctx, func(*ledger.State, time.Time) (model.Changes, error) { return changes, nil })
	if err == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range changes.Audit {
		if _, newer := t.unwritten[r.ID]; !newer {
			t.queueLocked(r)
		}
	}
	return err
}
