package runner

import (
	"context"
	"path/filepath"
	"time"

	"github.com/berth/berth/internal/node/lease"
)

// renewals is how often a lease is renewed within its length.
const renewals = 8

// leasePath returns "" unless the plan is fenced.
func (e *execution) leasePath() string {
	if !e.plan.Fence {
		return ""
	}
	return filepath.Join(e.host.Dir, e.allocation.ID, "lease")
}

// keepLease renews a fenced plan's lease until stop is called. It returns after the
// first renewal, or once it is clear that there will be none.
func (e *execution) keepLease(ctx context.Context) (stop func()) {
	if !e.plan.Fence {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	length, renewed := e.renew(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for renewed {
			select {
			case <-time.After(length / renewals):
				length, renewed = e.renew(ctx)
			case <-ctx.Done():
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func (e *execution) renew(ctx context.Context) (length time.Duration, renewed bool) {
	err := e.persist(ctx, "renew the lease", func() (err error) {
		asked := lease.Now()
		if length, err = e.session.Renew(ctx, e.allocation.ID); err != nil {
			return err
		}
		return lease.Extend(e.leasePath(), asked+length)
	})
	return length, err == nil
}
