package scheduler

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/model"
)

// A Fit is how near a node comes to meeting a demand.
type Fit int

// The fits, from worst to best.
const (
	// Unable means that no node is in the pool and can enforce the limits.
	Unable Fit = iota
	// TooLarge means that the demand would not fit even an empty node: it needs
	// more or other hardware.
	TooLarge
	// AwaitsGPUs means that the demand fits once other work has given up its cards.
	AwaitsGPUs
	// Later means that the demand lacks only CPU or memory that other work has.
	Later
	// Now means that Placement.Node has room.
	Now
)

// A Placement is the answer to a demand.
type Placement struct {
	Fit  Fit
	Node string
	// GPUs are the ids of the node's cards that meet the demand.
	GPUs []string
	// Reason explains any fit but Now.
	Reason string
}

// Place finds a node for a demand, or says why the nearest one will not do. It
// books nothing.
func (x *Index) Place(d model.Demand) Placement { return x.NewLine().Place(d) }

// A Line places demands in the order of their turn. One that awaits GPUs claims
// every card that it could use, so that later ones cannot starve it. A Line is
// good until its Index changes.
type Line struct {
	index   *Index
	claimed map[*card]bool
}

// NewLine returns a line in which nothing waits yet.
func (x *Index) NewLine() *Line { return &Line{index: x} }

// Place is Index.Place for the next demand in line.
func (l *Line) Place(d model.Demand) Placement {
	best := Placement{Fit: Unable}
	var wanted []*card
	for _, e := range l.index.nodes {
		if e.Pool != d.Pool {
			continue
		}
		p := e.place(d, l.claimed)
		if p.Fit == Now {
			return p
		}
		if p.Fit == AwaitsGPUs {
			wanted = append(wanted, useful(e.cards, d.GPU)...)
		}
		if best.Reason == "" || p.Fit > best.Fit {
			best = p
		}
	}
	if best.Reason == "" {
		best.Reason = fmt.Sprintf("no node is in the pool %q; this machine is in %q", d.Pool, model.DefaultPool)
	}
	if l.claimed == nil && len(wanted) > 0 {
		l.claimed = map[*card]bool{}
	}
	for _, c := range wanted {
		l.claimed[c] = true
	}
	return best
}

func (e *entry) place(d model.Demand, claimed map[*card]bool) Placement {
	if p, lacking := e.lackedCapability(d.Capabilities); lacking {
		return p
	}
	if lack := e.lackedGPUs(d.GPU); lack != "" {
		return Placement{Fit: TooLarge, Reason: lack}
	}
	if !e.Capacity.Covers(d.Resources) {
		return Placement{Fit: TooLarge, Reason: "no node is large enough: " + shortfall(d.Resources, e.Capacity, "in all") +
			"; stop the job and ask for less (the limits of ops that run together add up)"}
	}
	if !e.TakesWork() {
		return Placement{Fit: TooLarge, Reason: fmt.Sprintf("waiting for node %s, which is %s; see `berth node ls`", e.ID, e.State())}
	}
	cards, wait := e.freeGPUs(d.GPU, claimed)
	if wait != "" {
		return Placement{Fit: AwaitsGPUs, Reason: wait}
	}
	if free := e.Capacity.Sub(e.booked); !free.Covers(d.Resources) {
		return Placement{Fit: Later, Reason: "waiting for other jobs to end: " + shortfall(d.Resources, free, "free")}
	}
	return Placement{Fit: Now, Node: e.ID, GPUs: cards}
}

// lackedCapability tells a limit that cannot be enforced, for which a job is
// refused, from hardware, for which it waits.
func (e *entry) lackedCapability(needs []model.Capability) (p Placement, lacking bool) {
	for _, need := range needs {
		switch {
		case slices.Contains(e.Capabilities, need):
		case need == model.CanSEVSNP || need == model.CanSEVGuest:
			p, lacking = Placement{Fit: TooLarge, Reason: fmt.Sprintf(
				"no node offers the trusted execution environment %s: stop the job, and drop trusted_execution_env if it may run unprotected", need)}, true
		default:
			return Placement{Reason: fmt.Sprintf("node %s cannot enforce a %s; drop the limit, or run `berth doctor` there for the remedy", e.ID, need)}, true
		}
	}
	return p, lacking
}

func shortfall(asked, has model.Resources, state string) string {
	if asked.Memory > has.Memory {
		return fmt.Sprintf("%s of memory asked, %s %s", model.FormatBytes(asked.Memory), model.FormatBytes(max(has.Memory, 0)), state)
	}
	return fmt.Sprintf("%s CPUs asked, %s %s", model.FormatCPU(asked.MilliCPU), model.FormatCPU(max(has.MilliCPU, 0)), state)
}
