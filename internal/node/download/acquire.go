package download

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/model"
)

const progressInterval = 250 * time.Millisecond

// A Request asks for a download.
type Request struct {
	// Namespace is empty for what a pool requires, which an identical request of any namespace may reuse.
	Namespace string
	Download  model.Download
	// Holder, unless empty, keeps the result until its Release, across restarts.
	Holder string
	// Progress, if set, is called now and then while there is something to fetch.
	Progress func(model.Progress)
}

// An entry is the cache's part for one key.
type entry struct {
	key, dir string
	users    int    // calls of Acquire
	tree     string // the newest, or empty

	// turn is held by the one user who syncs.
	turn   chan struct{}
	rounds atomic.Int64 // counts the syncs that have begun
	// settled is the latest of them that was not cancelled, and err how it ended. turn guards both.
	settled int64
	err     error

	done, total atomic.Int64
}

func (c *Cache) newEntry(key string) *entry {
	return &entry{key: key, dir: c.path(entriesDir, key), turn: make(chan struct{}, 1)}
}

func (e *entry) path(elements ...string) string {
	return filepath.Join(e.dir, filepath.Join(elements...))
}

// Acquire syncs a download and returns the name, under Root, of a directory that
// stays unchanged until the holder is released. What a failed or cancelled call has
// fetched is kept for the next.
func (c *Cache) Acquire(ctx context.Context, r Request) (name string, err error) {
	e, err := c.enter(r)
	if err == nil {
		defer c.leave(e)
		defer watch(e, r.Progress)()
		name, err = c.takeTurn(ctx, e, r)
	}
	if err != nil {
		return "", fmt.Errorf("download %s: %w", Describe(r.Download), err)
	}
	return name, nil
}

// takeTurn shares the outcome of any sync that began after the call did. So a crowd
// costs one download and two listings, and nobody gets an answer older than the question.
func (c *Cache) takeTurn(ctx context.Context, e *entry, r Request) (string, error) {
	arrived := e.rounds.Load()
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if e.settled <= arrived {
		round := e.rounds.Add(1)
		err := c.sync(ctx, e, r.Download)
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		e.settled, e.err = round, err
	}
	if e.err != nil {
		return "", e.err
	}
	return c.hold(e, r.Holder)
}

func (c *Cache) enter(r Request) (*entry, error) {
	key, pooled := c.Key(r.Namespace, r.Download), c.Key("", r.Download)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[pooled] != nil {
		key = pooled
	}
	e := c.entries[key]
	if e == nil {
		e = c.newEntry(key)
	}
	if err := os.MkdirAll(e.dir, 0o700); err != nil {
		return nil, err
	}
	if err := c.replace(e.path(descriptionFile), Describe(r.Download)); err != nil {
		return nil, err
	}
	c.entries[key] = e
	if e.users++; e.users == 1 {
		e.total.Store(0)
		e.done.Store(0)
	}
	return e, nil
}

// leave forgets an entry for which nothing could be fetched.
func (c *Cache) leave(e *entry) {
	c.mu.Lock()
	e.touch()
	e.users--
	vacant := e.users == 0 && e.tree == "" && e.size() == 0
	c.mu.Unlock()
	if vacant {
		_, _ = c.Remove(e.key) // somebody else may just have come
	}
}

// watch reports an entry's progress, whoever has the turn, until stop is called.
func watch(e *entry, report func(model.Progress)) (stop func()) {
	if report == nil {
		return func() {}
	}
	stopped := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		ticker := time.NewTicker(progressInterval)
		defer ticker.Stop()
		var last model.Progress
		for running := true; running; {
			select {
			case <-ticker.C:
			case <-stopped:
				running = false
			}
			now := model.Progress{Done: e.done.Load(), Total: e.total.Load()}
			if now.Total = max(now.Total, now.Done); now != last && now.Total > 0 { // a file's size may be unknown
				report(now)
				last = now
			}
		}
	})
	return func() {
		close(stopped)
		watcher.Wait()
	}
}
