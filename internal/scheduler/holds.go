package scheduler

import (
	"slices"

	"github.com/berth/berth/internal/model"
)

// Patience is how many jobs may take room that a waiting one needs before a node is
// kept for it. It gets a further node each time that their number has doubled, in
// case the work on the first never ends.
const Patience = 8

// A hold keeps a node's room, and its namespace's quota in that pool, for a waiter
// as they come free. Holds are not stored: after a restart they are earned anew.
type hold struct {
	waiter *waiter
	node   *entry
	// dormant says that the waiter lacks quota, so that the node need not stand idle.
	dormant bool
}

// contest returns the node on which a waiter may start, or nil, and those whom it would
// pass. Whoever may not be passed there first gets a hold.
func (x *Index) contest(w *waiter) (*entry, []*waiter) {
	for {
		e := x.find(w)
		if e == nil || w.holdsNode(e) {
			return e, nil
		}
		rivals := x.rivals(w, e)
		i := slices.IndexFunc(rivals, func(rival *waiter) bool { return rival.due(w) })
		if i < 0 {
			return e, rivals
		}
		x.grant(&hold{waiter: rivals[i], node: e})
		x.reviewHolds(w.pool)
	}
}

func pass(rivals []*waiter) {
	for _, rival := range rivals {
		rival.passed++
	}
}

// due reports whether a waiter gets a hold sooner than be passed by another. Nobody
// passes for a card or a port, of which there are few, from a lower priority, or from a
// namespace that has more of the pool than the waiter's would have with it.
func (w *waiter) due(passer *waiter) bool {
	p, urgent := w.pool, w.Priority > passer.Priority
	if w.tenant != passer.tenant {
		urgent = p.dominant(plus(w.share.used, need(&w.Demand))) <= p.dominant(passer.share.used)
	}
	urgent = urgent || w.Demand.GPU != nil || len(w.Demand.HostPorts) > 0
	return urgent && len(w.holds) == 0 && p.compare(w, passer) < 0 || w.passed>>len(w.holds) >= Patience
}

func (w *waiter) holdsNode(e *entry) bool {
	return slices.ContainsFunc(w.holds, func(h *hold) bool { return h.node == e })
}

// rivals returns, in turn, the first waiter of each lane that is before w or has waited
// longer, could run on the node, cannot yet, and needs some of what w would take.
func (x *Index) rivals(w *waiter, e *entry) (rivals []*waiter) {
	p := w.pool
	for _, node := range [...]string{"", e.ID} {
		for _, l := range p.lanesFor[node] {
			// A namespace's lack of quota is no reason for others to wait.
			bound := l.tenant.limit()
			if l.tenant != w.tenant {
				bound = p.allowance(l.tenant, nil)
			}
			rival := l.root.find(func(r model.Resources) bool { return e.Capacity.Covers(r) && bound.Covers(r) })
			if rival == nil || rival == w || rival.holdsNode(e) {
				continue
			}
			earlier := p.compare(rival, w) < 0 || rival.tenant != w.tenant && rival.arrival < w.arrival
			if earlier && e.couldServe(rival) && hinders(w, rival, e) {
				rivals = append(rivals, rival)
			}
		}
	}
	slices.SortFunc(rivals, p.compare)
	return rivals
}

// hinders reports whether a hold on the node for the rival would keep w from it.
func hinders(w, rival *waiter, e *entry) bool {
	p, d, c := w.pool, &rival.Demand, e.claims(nil)
	if !covers(p.allowance(rival.tenant, rival), e.takes(d)) {
		return rival.tenant == w.tenant && len(rival.holds) == 0 &&
			!covers(atLeastZero(minus(p.allowance(w.tenant, w), e.takes(d))), e.takes(&w.Demand))
	}
	return !e.admits(d, d.Resources, c) && !e.admits(&w.Demand, w.Demand.Resources, e.claim(c, d))
}

// couldServe reports whether a waiter could start on a node once other work has ended.
func (e *entry) couldServe(w *waiter) bool {
	return w.filter.matches(e) && e.Capacity.Covers(w.Demand.Resources) && covers(w.tenant.limit(), e.takes(&w.Demand))
}

func (x *Index) grant(h *hold) {
	w, e := h.waiter, h.node
	w.pool.holds, w.holds, e.holds = append(w.pool.holds, h), append(w.holds, h), append(e.holds, h)
	w.tenant.holding[w.pool]++
	w.pool.refresh(e)
	x.wakePool(w.pool)
}

// lift ends those of a pool's holds that are over.
func (x *Index) lift(p *pool, over func(*hold) bool) {
	var lifted []*hold
	p.holds = slices.DeleteFunc(p.holds, func(h *hold) bool {
		if !over(h) {
			return false
		}
		lifted = append(lifted, h)
		return true
	})
	for _, h := range lifted {
		w, e, same := h.waiter, h.node, func(o *hold) bool { return o == h }
		w.holds, e.holds = slices.DeleteFunc(w.holds, same), slices.DeleteFunc(e.holds, same)
		tally(w.tenant.holding, p, -1)
	}
	for _, h := range lifted {
		h.node.pool.refresh(h.node)
		x.wakeFor(h.node)
		x.wakeTenant(h.waiter.tenant)
		x.wakePool(p)
	}
}

// outrank lifts the holds of the jobs of a lower priority in a waiter's namespace. They
// keep their counts, and so get them back behind any that it gets.
func (x *Index) outrank(w *waiter) (lifted bool) {
	before := len(w.pool.holds)
	if w.tenant.holding[w.pool] > 0 {
		x.lift(w.pool, func(h *hold) bool { return h.waiter.tenant == w.tenant && h.waiter.Priority < w.Priority })
	}
	return len(w.pool.holds) < before
}

// reviewHolds lets those sleep whose waiters lack quota, and wakes the others.
func (x *Index) reviewHolds(p *pool) {
	for _, h := range p.holds {
		w := h.waiter
		dormant := w.tenant.quota != (model.Quota{}) && !covers(p.allowance(w.tenant, w), h.node.takes(&w.Demand))
		if dormant != h.dormant {
			h.dormant = dormant
			p.refresh(h.node)
			x.wakeFor(h.node)
		}
	}
}
