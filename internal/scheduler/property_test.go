package scheduler_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/scheduler"
	"github.com/berth/berth/internal/scheduler/schedulertest"
)

// A trial changes an index at random, and has the oracle judge all that it answers.
type trial struct {
	*testing.T
	random schedulertest.Random
	index  *scheduler.Index
	oracle *schedulertest.Oracle
	queue  []scheduler.Request
	// seen counts the kinds of all explanations.
	seen map[scheduler.Kind]int
}

func (t *trial) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func allocation(r scheduler.Request, p scheduler.Placement) model.Allocation {
	return model.Allocation{ID: r.ID, Owner: r.ID, Namespace: r.Namespace, Demand: r.Demand, Node: p.Node, GPUs: p.GPUs}
}

func (t *trial) book(r scheduler.Request, p scheduler.Placement) {
	t.must(t.oracle.Book(allocation(r, p)))
	t.index.Book(allocation(r, p))
	for _, home := range t.index.NewHomes(r, p.Node) {
		t.oracle.Homes[home.VolumeID] = home
		t.index.SetHome(home)
	}
}

func (t *trial) dequeue(i int) {
	t.index.Dequeue(t.queue[i].ID)
	t.queue = slices.Delete(t.queue, i, i+1)
}

func (t *trial) dispatch() {
	for id, p, ok := t.index.Next(); ok; id, p, ok = t.index.Next() {
		i := slices.IndexFunc(t.queue, func(r scheduler.Request) bool { return r.ID == id })
		r := t.queue[i]
		t.dequeue(i)
		t.book(r, p)
	}
	why := t.index.Why(t.index.Waiting()...)
	t.must(t.oracle.CheckQueue(t.queue, why))
	for _, e := range why {
		for _, g := range e.Groups {
			t.seen[g.Kind]++
		}
	}
}

func (t *trial) submit(r scheduler.Request) {
	foretold := t.index.Explain(r)
	t.must(t.oracle.Check(r, foretold))
	if _, refused := t.index.Refuses(r); refused != (foretold.Verdict == scheduler.Refused) {
		t.Fatalf("%+v is refused: %t, but it %s: %s", r, refused, foretold.Verdict, foretold.Reason())
	} else if refused {
		return
	}
	if t.random.IntN(8) > 0 {
		t.queue = append(t.queue, r)
		t.index.Enqueue(r)
	} else if p, ok := t.index.Claim(r); ok {
		t.book(r, p)
	}
	t.dispatch()
	if _, started := t.oracle.Allocations[r.ID]; started != (foretold.Verdict == scheduler.Starts) {
		t.Fatalf("%+v started: %t, but a dry run said that it %s: %s", r, started, foretold.Verdict, foretold.Reason())
	}
}

// plan checks a batch, which is then forgotten.
func (t *trial) plan() {
	batch := []scheduler.Request{t.random.Request("first"), t.random.Request("second"), t.random.Request("third")}
	planned, _ := t.index.Plan(batch)
	for i, p := range planned {
		t.must(t.oracle.Book(allocation(batch[i], p)))
		defer delete(t.oracle.Allocations, batch[i].ID)
	}
}

func (t *trial) end(id string) {
	t.index.Refund(t.oracle.Allocations[id])
	delete(t.oracle.Allocations, id)
}

func (t *trial) endAny() {
	if ids := slices.Sorted(maps.Keys(t.oracle.Allocations)); len(ids) > 0 {
		t.end(schedulertest.Pick(t.random, ids...))
	}
}

func (t *trial) setNode(n model.Node) {
	t.oracle.Nodes[n.ID] = n
	t.index.SetNode(n)
}

func (t *trial) step(id string) {
	r := t.random
	switch n := r.IntN(100); {
	case n < 58 && len(t.queue) < 12:
		t.submit(r.Request(id))
		return
	case n < 62 && len(t.queue) > 0:
		t.dequeue(r.IntN(len(t.queue)))
	case n < 88:
		t.endAny()
	case n < 93:
		node := r.Node(r.NodeName())
		node.Key = schedulertest.Pick(r, t.oracle.Nodes[node.ID].Key, t.oracle.Nodes[node.ID].Key, id)
		t.setNode(node)
	case n < 94:
		name := r.NodeName()
		for _, id := range slices.Sorted(maps.Keys(t.oracle.Allocations)) {
			if t.oracle.Allocations[id].Node == name {
				t.end(id)
			}
		}
		delete(t.oracle.Nodes, name)
		t.index.RemoveNode(name)
	case n < 96:
		namespace, quota := r.Namespace(), r.Quota()
		t.oracle.Quotas[namespace] = quota
		t.index.SetQuota(namespace, quota)
	case n < 97:
		t.index.SetPool(model.PoolSettings{Pool: r.Pool(), Strategy: schedulertest.Pick(r, model.Pack, model.Spread)})
	case n < 98:
		volume := model.VolumeID{Namespace: r.Namespace(), Name: "v"}
		delete(t.oracle.Homes, volume)
		t.index.SetHome(model.VolumeHome{VolumeID: volume, Forgotten: true})
	default:
		t.plan()
	}
	t.dispatch()
}

func TestNothingIsOverbookedAndExplanationsAreTrue(t *testing.T) {
	seen := map[scheduler.Kind]int{}
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			tr := &trial{T: t, random: schedulertest.NewRandom(seed), index: scheduler.New(), oracle: schedulertest.NewOracle(), seen: seen}
			for i := range tr.random.Nodes {
				tr.setNode(tr.random.Node(fmt.Sprint("n", i)))
			}
			for i := range 300 {
				tr.step(fmt.Sprint("job", i))
			}
			for len(tr.oracle.Allocations) > 0 {
				tr.endAny()
				tr.dispatch()
			}
			if i := slices.IndexFunc(tr.queue, tr.oracle.Fits); i >= 0 {
				t.Errorf("nothing runs, and %+v still waits", tr.queue[i])
			}
		})
	}
	for _, kind := range []scheduler.Kind{
		scheduler.LacksLabels, scheduler.TooLittleVRAM, scheduler.SmallDisk, scheduler.OverGPUQuota, "draining",
		scheduler.PortTaken, scheduler.GPUsTaken, scheduler.ShortMemory, scheduler.ShortCPU, scheduler.ShortDisk, scheduler.Held,
	} {
		if seen[kind] == 0 {
			t.Errorf("no job ever waited for %q", kind)
		}
	}
}
