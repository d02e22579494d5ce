package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/berth/berth/internal/model"
)

// A pin ties a request to one node. The zero value does not.
type pin struct {
	node string
	// volume says that the node must be the one with this key, which keeps a volume.
	volume bool
	key    string
	// torn says that the request is tied to another node too, so that none will do.
	torn bool
}

func (p pin) allows(e *entry) bool {
	return p.node == "" || p.node == e.ID && !p.torn && (!p.volume || p.key == e.Key)
}

func (x *Index) pin(r *Request) pin {
	p := pin{node: r.Demand.Node}
	for _, home := range x.homesOf(r) {
		p.torn = p.torn || p.node != "" && p.node != home.Node || p.volume && p.key != home.NodeKey
		p.node, p.volume, p.key = home.Node, true, home.NodeKey
	}
	return p
}

// Pinned returns the node that a request names or that keeps its volumes, or "".
func (x *Index) Pinned(r Request) string { return x.pin(&r).node }

func (x *Index) homesOf(r *Request) (homes []model.VolumeHome) {
	for _, name := range r.Demand.Volumes {
		if home, ok := x.homes[model.VolumeID{Namespace: r.Namespace, Name: name}]; ok {
			homes = append(homes, home)
		}
	}
	return homes
}

// NewHomes returns the records, less their time, that placing a request on a node calls for.
func (x *Index) NewHomes(r Request, node string) (homes []model.VolumeHome) {
	for _, name := range r.Demand.Volumes {
		id := model.VolumeID{Namespace: r.Namespace, Name: name}
		if _, ok := x.homes[id]; !ok {
			homes = append(homes, model.VolumeHome{VolumeID: id, Node: node, NodeKey: x.nodes[node].Key})
		}
	}
	return homes
}

// SetHome records or forgets the home of a volume. Jobs that wait follow it.
func (x *Index) SetHome(home model.VolumeHome) {
	if x.homes[home.VolumeID] = home; home.Forgotten {
		delete(x.homes, home.VolumeID)
	}
	for _, w := range slices.SortedFunc(maps.Keys(x.mounting[home.VolumeID]), func(a, b *waiter) int { return cmp.Compare(a.arrival, b.arrival) }) {
		x.leaveLane(w)
		w.filter.pin = x.pin(&w.Request)
		x.enterLane(w)
	}
}

// Home returns the record of a volume.
func (x *Index) Home(id model.VolumeID) (model.VolumeHome, bool) {
	home, ok := x.homes[id]
	return home, ok
}

// Homes returns the records of a namespace's volumes, by name.
func (x *Index) Homes(namespace string) (homes []model.VolumeHome) {
	for id, home := range x.homes {
		if id.Namespace == namespace {
			homes = append(homes, home)
		}
	}
	slices.SortFunc(homes, func(a, b model.VolumeHome) int { return cmp.Compare(a.Name, b.Name) })
	return homes
}

// Gone reports whether a volume's home has been removed from the cluster.
func (x *Index) Gone(home model.VolumeHome) bool {
	e := x.nodes[home.Node]
	return e == nil || e.Key != home.NodeKey
}
