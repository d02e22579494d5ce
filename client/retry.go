package client

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"time"

	"connectrpc.com/connect"
)

const (
	defaultPatience = time.Minute
	// firstPatience bounds the wait for a cluster that has never answered. It outlasts a
	// failover, and a mistyped address should not cost more.
	firstPatience = 15 * time.Second
	// noticeAfter is how long an outage lasts before Config.Waiting hears of it.
	noticeAfter             = 2 * time.Second
	shortestPause, maxPause = 100 * time.Millisecond, time.Second
)

// NewIdempotencyKey returns a key that no other request has.
func NewIdempotencyKey() string {
	// Keys that sort by time keep the server's index quick to write.
	return strconv.FormatInt(time.Now().Unix(), 36) + "-" + rand.Text()
}

// Retry calls call until a server has answered it, for as long as Config.Patience
// allows. The call must be safe to repeat: one that reads, or one with an idempotency
// key. An error that is not a *connect.Error ends the tries at once.
func (c *Client) Retry(ctx context.Context, call func() error) error {
	var o outage
	for {
		if err := call(); err == nil || !c.sitOut(ctx, &o, err) {
			return err
		}
	}
}

// An outage is a run of failures to get an answer. Its zero value has not begun.
type outage struct {
	since   time.Time
	pause   time.Duration
	noticed bool
}

// sitOut pauses after a failure, and reports whether to try again.
func (c *Client) sitOut(ctx context.Context, o *outage, err error) bool {
	if o.since.IsZero() {
		*o = outage{since: time.Now(), pause: shortestPause}
	}
	patience := c.patience
	if c.cluster != nil && !c.cluster.reached.Load() {
		patience = min(patience, firstPatience)
	}
	if !transient(err) || ctx.Err() != nil || time.Since(o.since) >= patience {
		return false
	}
	if c.waiting != nil && !o.noticed && time.Since(o.since) >= noticeAfter {
		if o.noticed = true; !c.told.Swap(true) { // or another call has met the same outage
			c.waiting(err)
		}
	}
	if _, unreachable := errors.AsType[*UnreachableError](err); c.cluster != nil && !unreachable {
		c.cluster.moveOn() // this one may be on its way out
		c.Close()
	}
	select {
	case <-time.After(o.pause):
	case <-ctx.Done():
	}
	if c.cluster != nil {
		o.pause = min(2*o.pause, maxPause)
	}
	return true
}

// transient reports whether another try, or another server, may do better.
func transient(err error) bool {
	failure, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return false
	}
	if connect.IsWireError(failure) {
		return failure.Code() == connect.CodeUnavailable
	}
	if unreachable, ok := errors.AsType[*UnreachableError](err); ok {
		return slices.ContainsFunc(unreachable.Causes, func(cause error) bool {
			_, untrusted := errors.AsType[*UntrustedError](cause)
			return !untrusted
		})
	}
	// A broken connection can have almost any code. These come from an HTTP status.
	return !slices.Contains([]connect.Code{connect.CodeUnauthenticated, connect.CodePermissionDenied, connect.CodeUnimplemented}, failure.Code())
}
