// Package scheduler chooses nodes and cards for allocations. It keeps the books
// of what each node has promised, does no I/O and reads no clock.
package scheduler

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/model"
)

// An Index holds the nodes and their books. The zero value is empty.
type Index struct {
	nodes []*entry // by id
}

type entry struct {
	model.Node
	// cards are the node's GPUs, smallest first.
	cards  []*card
	booked model.Resources
	// holders has the job of each booked card, even of one that is no longer offered.
	holders map[string]string
}

// SetNode adds a node or updates it, keeping its books.
func (x *Index) SetNode(node model.Node) {
	i, found := x.find(node.ID)
	if !found {
		x.nodes = slices.Insert(x.nodes, i, &entry{holders: map[string]string{}})
	}
	x.nodes[i].Node, x.nodes[i].cards = node, bySize(node.GPUs)
}

// RemoveNode forgets a node.
func (x *Index) RemoveNode(id string) {
	if i, found := x.find(id); found {
		x.nodes = slices.Delete(x.nodes, i, i+1)
	}
}

// Book charges an allocation to its node.
func (x *Index) Book(a model.Allocation) {
	if i, found := x.find(a.Node); found {
		e := x.nodes[i]
		e.booked = e.booked.Add(a.Demand.Resources)
		for _, id := range a.GPUs {
			e.holders[id] = a.Owner
		}
	}
}

// Refund undoes a Book.
func (x *Index) Refund(a model.Allocation) {
	if i, found := x.find(a.Node); found {
		e := x.nodes[i]
		e.booked = e.booked.Sub(a.Demand.Resources)
		for _, id := range a.GPUs {
			delete(e.holders, id)
		}
	}
}

// Booked returns what a node has promised.
func (x *Index) Booked(node string) model.Resources {
	if i, found := x.find(node); found {
		return x.nodes[i].booked
	}
	return model.Resources{}
}

// Holders returns the job of each card that a node offers and that is taken, by
// the card's present id.
func (x *Index) Holders(node string) map[string]string {
	holders := map[string]string{}
	if i, found := x.find(node); found {
		for _, c := range x.nodes[i].cards {
			if job, taken := x.nodes[i].holder(c); taken {
				holders[c.ID] = job
			}
		}
	}
	return holders
}

func (e *entry) holder(c *card) (job string, taken bool) {
	job, taken = e.holders[c.ID]
	for i := 0; !taken && i < len(c.Aliases); i++ {
		job, taken = e.holders[c.Aliases[i]]
	}
	return job, taken
}

func (x *Index) find(id string) (int, bool) {
	return slices.BinarySearchFunc(x.nodes, id, func(e *entry, id string) int { return cmp.Compare(e.ID, id) })
}
