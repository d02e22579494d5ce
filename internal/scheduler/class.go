package scheduler

import (
	"cmp"
	"container/list"
	"math"
	"slices"

	"github.com/berth/berth/internal/model"
)

// A class has the waiters of a lane that only their arrival tells apart. Classes form
// a treap in the order of their first waiters.
type class struct {
	classKey
	waiters list.List
	first   *waiter

	left, right *class
	weight      uint64
	// floor is empty if it has to be worked out anew.
	floor []model.Resources
}

type classKey struct {
	priority  int
	resources model.Resources
}

// find returns the first waiter whose resources fit. What is smaller than something
// that fits must fit too.
func (c *class) find(fits func(model.Resources) bool) *waiter {
	if !slices.ContainsFunc(c.smallest(), fits) {
		return nil
	}
	if w := c.left.find(fits); w != nil {
		return w
	}
	if fits(c.resources) {
		return c.first
	}
	return c.right.find(fits)
}

// maxFloor bounds the cost of a floor. One that is cut short makes searches longer, not wrong.
const maxFloor = 64

// smallest returns the subtree's floor: in order, the requests than which no other there
// is smaller in every way. So if any request of the subtree fits, one of these does. The
// least of each amount would not do: a job with few CPUs and one with little memory
// would look like one that is small.
func (c *class) smallest() []model.Resources {
	if c == nil {
		return nil
	}
	if len(c.floor) > 0 {
		return c.floor
	}
	floor, leastMemory := c.floor, int64(math.MaxInt64)
	parts := [...][]model.Resources{c.left.smallest(), c.right.smallest(), {c.resources}}
	for {
		next := -1
		for i, part := range parts {
			if len(part) > 0 && (next < 0 || precedes(part[0], parts[next][0])) {
				next = i
			}
		}
		if next < 0 {
			c.floor = floor
			return floor
		}
		r, last := parts[next][0], len(floor)-1
		parts[next] = parts[next][1:]
		switch {
		case r.Memory >= leastMemory && (r.Covers(floor[last]) || slices.ContainsFunc(floor, r.Covers)):
		case len(floor) < maxFloor:
			floor = append(floor, r)
		default:
			floor[last].Memory, floor[last].Disk = min(floor[last].Memory, r.Memory), min(floor[last].Disk, r.Disk)
		}
		leastMemory = min(leastMemory, r.Memory)
	}
}

func precedes(a, b model.Resources) bool {
	return a.MilliCPU < b.MilliCPU || a.MilliCPU == b.MilliCPU && (a.Memory < b.Memory || a.Memory == b.Memory && a.Disk < b.Disk)
}

func (c *class) changed() *class {
	c.floor = c.floor[:0]
	return c
}

func (c *class) split(at *waiter) (before, after *class) {
	switch {
	case c == nil:
		return nil, nil
	case inTurn(c.first, at) < 0:
		c.right, after = c.right.split(at)
		return c.changed(), after
	}
	before, c.left = c.left.split(at)
	return before, c.changed()
}

func (c *class) without(gone *class) *class {
	switch {
	case c == gone:
		return join(c.left, c.right)
	case inTurn(gone.first, c.first) < 0:
		c.left = c.left.without(gone)
	default:
		c.right = c.right.without(gone)
	}
	return c.changed()
}

func join(before, after *class) *class {
	switch {
	case before == nil || after == nil:
		return cmp.Or(before, after)
	case before.weight > after.weight:
		before.right = join(before.right, after)
		return before.changed()
	}
	after.left = join(before, after.left)
	return after.changed()
}

// scramble stands in for the random numbers that balance a treap.
func scramble(n uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15
	n *= golden
	return (n ^ n>>32) * golden
}
