package logs

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/fsnotify/fsnotify"
)

// A Watcher opens logs and wakes their followers. A node needs only one, which
// matters because a user may have few inotify instances.
type Watcher struct {
	events *fsnotify.Watcher
	done   chan struct{}

	// changing serialises changes to the watches. It is apart from mu so that
	// events are dispatched meanwhile.
	changing  sync.Mutex
	mu        sync.Mutex // guards followers
	followers map[string][]chan struct{}
}

// NewWatcher returns a watcher, which must be closed.
func NewWatcher() (*Watcher, error) {
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch logs (is fs.inotify.max_user_instances used up?): %w", err)
	}
	w := &Watcher{events: events, done: make(chan struct{}), followers: map[string][]chan struct{}{}}
	go w.dispatch()
	return w, nil
}

// Close stops the watcher.
func (w *Watcher) Close() error {
	err := w.events.Close()
	<-w.done
	return err
}

func (w *Watcher) dispatch() {
	defer close(w.done)
	for {
		select {
		case event, open := <-w.events.Events:
			if !open {
				return
			}
			w.mu.Lock()
			wake(w.followers[event.Name])
			wake(w.followers[filepath.Dir(event.Name)])
			w.mu.Unlock()
		case lost := <-w.events.Errors:
			if lost == nil {
				return // it has been closed
			}
			w.mu.Lock()
			for _, followers := range w.followers {
				wake(followers)
			}
			w.mu.Unlock()
		}
	}
}

func wake(followers []chan struct{}) {
	for _, f := range followers {
		select {
		case f <- struct{}{}:
		default:
		}
	}
}

func (w *Watcher) watch(dir string) (written <-chan struct{}, unwatch func(), err error) {
	w.changing.Lock()
	defer w.changing.Unlock()
	if err := w.events.Add(dir); err != nil {
		return nil, nil, err
	}
	f := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.followers[dir] = append(w.followers[dir], f)
	return f, func() { w.unwatch(dir, f) }, nil
}

func (w *Watcher) unwatch(dir string, f chan struct{}) {
	w.changing.Lock()
	defer w.changing.Unlock()
	w.mu.Lock()
	rest := slices.DeleteFunc(w.followers[dir], func(other chan struct{}) bool { return other == f })
	if w.followers[dir] = rest; len(rest) == 0 {
		delete(w.followers, dir)
	}
	w.mu.Unlock()
	if len(rest) == 0 {
		_ = w.events.Remove(dir) // the directory may be gone, and the watch with it
	}
}
