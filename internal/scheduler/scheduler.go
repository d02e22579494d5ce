// Package scheduler chooses nodes for allocations. It keeps the books of what
// each node has promised, does no I/O and reads no clock.
package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/model"
)

// An Index holds the nodes and their books. The zero value is empty.
type Index struct {
	nodes []*entry // by id
}

type entry struct {
	model.Node
	booked model.Resources
}

// A Fit is how near a node comes to meeting a demand.
type Fit int

// The fits, from worst to best.
const (
	// Unable means that no node is in the pool and has the capabilities.
	Unable Fit = iota
	// TooLarge means that the demand would not fit even an empty node.
	TooLarge
	// Later means that the demand fits once other work has ended.
	Later
	// Now means that Placement.Node has room.
	Now
)

// A Placement is the answer to a demand.
type Placement struct {
	Fit  Fit
	Node string
	// Reason explains any fit but Now.
	Reason string
}

// SetNode adds a node or updates it, keeping its books.
func (x *Index) SetNode(node model.Node) {
	i, found := x.find(node.ID)
	if found {
		x.nodes[i].Node = node
		return
	}
	x.nodes = slices.Insert(x.nodes, i, &entry{Node: node})
}

// Book charges a node.
func (x *Index) Book(node string, r model.Resources) {
	if i, found := x.find(node); found {
		x.nodes[i].booked = x.nodes[i].booked.Add(r)
	}
}

// Refund undoes a Book.
func (x *Index) Refund(node string, r model.Resources) {
	x.Book(node, model.Resources{}.Sub(r))
}

// Booked returns what a node has promised.
func (x *Index) Booked(node string) model.Resources {
	if i, found := x.find(node); found {
		return x.nodes[i].booked
	}
	return model.Resources{}
}

func (x *Index) find(id string) (int, bool) {
	return slices.BinarySearchFunc(x.nodes, id, func(e *entry, id string) int { return cmp.Compare(e.ID, id) })
}

// Place finds a node for a demand, or says why the nearest one will not do. It
// books nothing.
func (x *Index) Place(d model.Demand) Placement {
	var best *Placement
	for _, e := range x.nodes {
		if e.Pool != d.Pool {
			continue
		}
		p := e.place(d)
		if p.Fit == Now {
			return p
		}
		if best == nil || p.Fit > best.Fit {
			best = &p
		}
	}
	if best == nil {
		return Placement{Reason: fmt.Sprintf("no node is in the pool %q; this machine is in %q", d.Pool, model.DefaultPool)}
	}
	return *best
}

func (e *entry) place(d model.Demand) Placement {
	for _, need := range d.Capabilities {
		if !slices.Contains(e.Capabilities, need) {
			return Placement{Reason: fmt.Sprintf("node %s cannot enforce a %s; drop the limit, or run `berth doctor` there for the remedy", e.ID, need)}
		}
	}
	if !e.Capacity.Covers(d.Resources) {
		return Placement{Fit: TooLarge, Reason: "no node is large enough: " + shortfall(d.Resources, e.Capacity, "in all") +
			"; stop the job and ask for less (the limits of ops that run together add up)"}
	}
	if free := e.Capacity.Sub(e.booked); !free.Covers(d.Resources) {
		return Placement{Fit: Later, Reason: "waiting for other jobs to end: " + shortfall(d.Resources, free, "free")}
	}
	return Placement{Fit: Now, Node: e.ID}
}

func shortfall(asked, has model.Resources, state string) string {
	if asked.Memory > has.Memory {
		return fmt.Sprintf("%s of memory asked, %s %s", model.FormatBytes(asked.Memory), model.FormatBytes(max(has.Memory, 0)), state)
	}
	return fmt.Sprintf("%s CPUs asked, %s %s", model.FormatCPU(asked.MilliCPU), model.FormatCPU(max(has.MilliCPU, 0)), state)
}
