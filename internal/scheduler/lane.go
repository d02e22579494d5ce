package scheduler

import (
	"cmp"
	"slices"
)

// A lane has a namespace's waiters that ask the same of a node, amounts apart. It finds
// the first that fits without looking at the others, and once none does it sleeps
// until that may have changed. So a turn costs one search for each lane that is awake.
type lane struct {
	key     laneKey
	pool    *pool
	tenant  *tenant
	filter  filter
	classes map[classKey]*class
	root    *class
	// The lane is in pool.awake, and in tenant.starved.
	isAwake, isStarved bool
}

type laneKey struct {
	namespace, traits, ports string
	pin                      pin
}

func (w *waiter) laneKey() laneKey {
	return laneKey{w.Namespace, w.filter.traits, w.filter.ports, w.filter.pin}
}

// hasTwin reports whether one of its class is there, for a waiter that is not in a lane yet.
func (w *waiter) hasTwin() bool {
	l := w.pool.lanes[w.laneKey()]
	return l != nil && l.classes[classKey{w.Priority, w.Demand.Resources}] != nil
}

func (x *Index) enterLane(w *waiter) {
	p, key := w.pool, w.laneKey()
	l := p.lanes[key]
	if l == nil {
		l = &lane{key: key, pool: p, tenant: w.tenant, filter: w.filter, classes: map[classKey]*class{}}
		p.lanes[key], p.lanesFor[key.pin.node] = l, append(p.lanesFor[key.pin.node], l)
	}
	kind := classKey{w.Priority, w.Demand.Resources}
	c := l.classes[kind]
	if c == nil {
		c = &class{classKey: kind, weight: scramble(uint64(w.arrival))}
		l.classes[kind] = c
	}
	earlier := c.waiters.Back()
	for earlier != nil && earlier.Value.(*waiter).arrival > w.arrival {
		earlier = earlier.Prev()
	}
	if w.lane, w.class = l, c; earlier != nil {
		w.place = c.waiters.InsertAfter(w, earlier)
		return // it starts no sooner than the one before it
	}
	w.place = c.waiters.PushFront(w)
	l.reorder(c)
	x.wake(l)
}

func (x *Index) leaveLane(w *waiter) {
	p, l, c := w.pool, w.lane, w.class
	if len(w.holds) > 0 {
		x.lift(p, func(h *hold) bool { return h.waiter == w })
	}
	if c.waiters.Remove(w.place); c.first == w {
		l.reorder(c)
	}
	if l.root != nil {
		return
	}
	node := l.key.pin.node
	delete(p.lanes, l.key)
	if p.lanesFor[node] = slices.DeleteFunc(p.lanesFor[node], func(o *lane) bool { return o == l }); len(p.lanesFor[node]) == 0 {
		delete(p.lanesFor, node)
	}
}

// reorder moves a class whose first waiter has changed.
func (l *lane) reorder(c *class) {
	if c.first != nil {
		l.root = l.root.without(c)
	}
	if c.waiters.Len() == 0 {
		delete(l.classes, c.classKey)
		return
	}
	c.first, c.left, c.right = c.waiters.Front().Value.(*waiter), nil, nil
	before, after := l.root.split(c.first)
	l.root = join(join(before, c.changed()), after)
}

// inTurn orders the waiters of one namespace.
func inTurn(a, b *waiter) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.arrival, b.arrival))
}
