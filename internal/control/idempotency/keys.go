// Package idempotency makes a request that creates something safe to repeat. A
// receipt is committed together with what the request creates, so whichever server
// gets a repeat finds both or neither.
//
//	ticket, err := keys.Begin(ctx, namespace, key)
//	if err != nil { ... }
//	defer ticket.End()
//	if done := ticket.Done; done != nil {
//		return done.ID, done.Warnings, nil
//	}
//	...
//	err = ledger.Commit(ctx, ticket.Record(decision, id, warnings))
package idempotency

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
)

const (
	// Life is how long a key is remembered.
	Life   = 7 * 24 * time.Hour
	maxKey = 200
)

// A Key names one request among those of a namespace. The zero Key names none, and
// costs nothing.
type Key struct {
	// Text is the caller's choice.
	Text string
	// Request is a digest of what is asked for, the kind of request included.
	Request []byte
}

// Receipts is what Keys needs of the store.
type Receipts interface {
	Receipt(ctx context.Context, namespace, key string) (model.Receipt, error)
}

// Keys lets one request at a time work under each key. A server has one.
type Keys struct {
	Store Receipts
	Now   func() time.Time

	mu   sync.Mutex                  // guards busy
	busy map[[2]string]chan struct{} // by namespace and key; closed at the end
}

// A Ticket is a request's turn with its key.
type Ticket struct {
	// Done is set if the request has succeeded before.
	Done *model.Receipt
	// End must be called, once the commit has returned.
	End func()

	namespace string
	key       Key
}

// Begin waits for any request that is under way with the same key. It fails with
// model.ErrInvalid for a malformed key, and with model.ErrConflict for one that
// another request has used. A request that failed has used none.
func (k *Keys) Begin(ctx context.Context, namespace string, key Key) (Ticket, error) {
	if key.Text == "" {
		return Ticket{End: func() {}}, nil
	}
	if len(key.Text) > maxKey || strings.ContainsFunc(key.Text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return Ticket{}, model.Refuse(model.ErrInvalid, fmt.Errorf("an idempotency key is up to %d printable ASCII characters", maxKey))
	}
	end, err := k.await(ctx, [2]string{namespace, key.Text})
	if err != nil {
		return Ticket{}, err
	}
	ticket := Ticket{End: end, namespace: namespace, key: key}
	switch receipt, err := k.Store.Receipt(ctx, namespace, key.Text); {
	case errors.Is(err, model.ErrNotFound), err == nil && !k.Now().Before(receipt.ExpiresAt):
	case err != nil:
		end()
		return Ticket{}, err
	case !bytes.Equal(receipt.Request, key.Request):
		end()
		return Ticket{}, model.Refuse(model.ErrConflict,
			fmt.Errorf("the idempotency key %q has created %s, from a different request; repeat that request exactly, or take a new key", key.Text, receipt.ID))
	default:
		ticket.Done = &receipt
	}
	return ticket, nil
}

func (k *Keys) await(ctx context.Context, name [2]string) (end func(), err error) {
	mine := make(chan struct{})
	for {
		k.mu.Lock()
		other, taken := k.busy[name]
		if !taken {
			if k.busy == nil {
				k.busy = map[[2]string]chan struct{}{}
			}
			k.busy[name] = mine
		}
		k.mu.Unlock()
		if !taken {
			return func() {
				k.mu.Lock()
				defer k.mu.Unlock()
				delete(k.busy, name)
				close(mine)
			}, nil
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Record adds the receipt for id to the decision that creates it.
func (t Ticket) Record(create ledger.Decision, id string, warnings []string) ledger.Decision {
	if t.key.Text == "" {
		return create
	}
	return func(s *ledger.State, now time.Time) (model.Changes, error) {
		changes, err := create(s, now)
		if err == nil {
			changes.Receipts = append(changes.Receipts, model.Receipt{
				Namespace: t.namespace, Key: t.key.Text, Request: t.key.Request, ID: id, Warnings: warnings, CreatedAt: now, ExpiresAt: now.Add(Life),
			})
		}
		return changes, err
	}
}
