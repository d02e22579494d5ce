package network

import "sync"

// turns orders changes: one at a time for a task, and none for any task while
// its whole network changes. Everything else runs side by side.
type turns struct {
	mu     sync.Mutex // guards the fields below
	ended  sync.Cond
	tasks  map[string]map[int]bool
	whole  map[string]bool
	closed bool
}

func newTurns() *turns {
	t := &turns{tasks: map[string]map[int]bool{}, whole: map[string]bool{}}
	t.ended.L = &t.mu
	return t
}

func (t *turns) forTask(network string, task int) (done func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.whole[network] || t.tasks[network][task] {
		t.ended.Wait()
	}
	if t.closed {
		return nil, ErrClosed
	}
	if t.tasks[network] == nil {
		t.tasks[network] = map[int]bool{}
	}
	t.tasks[network][task] = true
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if delete(t.tasks[network], task); len(t.tasks[network]) == 0 {
			delete(t.tasks, network)
		}
		t.ended.Broadcast()
	}, nil
}

func (t *turns) forNetwork(network string) (done func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.whole[network] {
		t.ended.Wait()
	}
	if t.closed {
		return nil, ErrClosed
	}
	t.whole[network] = true
	for len(t.tasks[network]) > 0 {
		t.ended.Wait()
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.whole, network)
		t.ended.Broadcast()
	}, nil
}

// close refuses new turns and waits for those under way.
func (t *turns) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for len(t.tasks)+len(t.whole) > 0 {
		t.ended.Wait()
	}
}

// A gate bounds the calls under way. Each takes a thread and, for netlink's
// buffer, a large stack, so a thousand at once would take hundreds of megabytes.
type gate chan struct{}

func newGate() gate { return make(gate, 16) }

func (g gate) enter() (leave func()) {
	g <- struct{}{}
	return func() { <-g }
}
