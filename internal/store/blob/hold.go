package blob

import (
	"context"
	"io"
	"slices"
	"sync"
)

// A Holdable is a store whose deletions can be put off, so that a copy made blob by
// blob has all that was there when it began. Nobody waits for the copy.
type Holdable struct {
	Store

	mu    sync.Mutex // guards the fields below
	holds int
	// deferred is in the order of the calls.
	deferred []deletion
}

type deletion struct {
	key   string
	below bool
}

// Hold puts off deletions until every hold is released. Those that a crash then loses
// are left to the collectors of the blobs' owners.
func (h *Holdable) Hold() (release func(context.Context) error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.holds++
	return func(ctx context.Context) (err error) {
		h.mu.Lock()
		h.holds--
		h.mu.Unlock()
		for more := true; more; {
			more, err = h.catchUp(ctx)
		}
		return err
	}
}

// catchUp makes one deletion under the lock, so that no Put of its key comes in between.
func (h *Holdable) catchUp(ctx context.Context) (more bool, _ error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.holds > 0 || len(h.deferred) == 0 {
		return false, nil
	}
	next := h.deferred[0]
	h.deferred = h.deferred[1:]
	err := h.delete(ctx, next)
	return err == nil, err // the rest waits for the next release, or a collector
}

func (h *Holdable) delete(ctx context.Context, d deletion) error {
	if d.below {
		return h.Store.DeleteAll(ctx, d.key)
	}
	return h.Store.Delete(ctx, d.key)
}

func (h *Holdable) deleteOrDefer(ctx context.Context, d deletion) error {
	h.mu.Lock()
	held := h.holds > 0
	if held {
		h.deferred = append(h.deferred, d)
	}
	if h.mu.Unlock(); held {
		return nil
	}
	return h.delete(ctx, d)
}

// Delete implements Store.
func (h *Holdable) Delete(ctx context.Context, key string) error {
	return h.deleteOrDefer(ctx, deletion{key: key})
}

// DeleteAll implements Store. The directory must not be used again.
func (h *Holdable) DeleteAll(ctx context.Context, dir string) error {
	return h.deleteOrDefer(ctx, deletion{key: dir, below: true})
}

// Put implements Store.
func (h *Holdable) Put(ctx context.Context, key string, content func(io.Writer) error) error {
	h.mu.Lock()
	h.deferred = slices.DeleteFunc(h.deferred, func(d deletion) bool { return d == deletion{key: key} })
	h.mu.Unlock()
	return h.Store.Put(ctx, key, content)
}
