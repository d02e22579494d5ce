package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/scheduler"
)

func from(namespace string, priority int, r scheduler.Request) scheduler.Request {
	r.Namespace, r.Priority = namespace, priority
	return r
}

// endOldest ends the job that has run longest, except those named.
func (c *cluster) endOldest(except ...string) {
	c.end(c.started[slices.IndexFunc(c.started, func(id string) bool { return c.runs(id) && !slices.Contains(except, id) })])
}

func TestTurnsGoByShareThenPriorityThenArrival(t *testing.T) {
	c := newCluster(node("n", 1, 1))
	for _, job := range []struct {
		id       string
		priority int
	}{{"a0", 0}, {"a1", -1}, {"a2", 0}, {"a3", 100}, {"a4", 100}, {"a5", 0}, {"b0", -5}, {"b1", -5}} {
		c.submit(from(job.id[:1], job.priority, request(job.id, sized(1, 1))))
	}
	for len(c.running) > 0 {
		c.endOldest()
	}
	if got, want := strings.Join(c.started, " "), "a0 b0 a3 b1 a4 a2 a5 a1"; got != want {
		t.Errorf("the jobs started as %s, want %s", got, want)
	}
}

func TestNamespacesComeToEqualSharesOfWhatTheyUseMost(t *testing.T) {
	c := newCluster(node("n", 18, 18))
	for _, namespace := range []string{"flood", "late"} {
		for i := range 200 {
			c.submit(from(namespace, 0, request(fmt.Sprint(namespace, i), map[string]model.Demand{"flood": sized(1, 1), "late": sized(3, 1)}[namespace])))
		}
	}
	var flood, late int64
	for range 150 {
		c.endOldest()
		flood, late = flood+c.Used("flood").MilliCPU, late+c.Used("late").MilliCPU
	}
	if flood > 2*late || late > 2*flood {
		t.Errorf("the namespaces had %d and %d of the CPUs over time", flood, late)
	}
}

func TestSmallJobsPassALargeOneButCannotStarveIt(t *testing.T) {
	for name, c := range map[string]struct {
		nodes int
		// The large job is in namespace a.
		flooder string
		quota   bool
		// endless small jobs of its namespace, each on a node of its own, never end.
		endless int
	}{
		"one node":               {nodes: 1, flooder: "a"},
		"many nodes":             {nodes: 20, flooder: "a"},
		"another namespace":      {nodes: 3, flooder: "b"},
		"work that never ends":   {nodes: 3, flooder: "a", endless: 2},
		"with the greater share": {nodes: 3, flooder: "b", endless: 2},
		"its own quota":          {nodes: 20, flooder: "a", quota: true},
	} {
		t.Run(name, func(t *testing.T) {
			cl := newCluster(alikeNodes(c.nodes, 4, 4)...)
			if c.quota {
				cl.SetQuota("a", model.Quota{MilliCPU: new(int64(5000))})
			}
			var endless []string
			for i := range c.endless {
				endless = append(endless, fmt.Sprint("endless", i))
				cl.submit(from("a", 0, request(endless[i], sized(3, 3))))
			}
			small := func() {
				cl.submit(from(c.flooder, 0, request(fmt.Sprint(len(cl.started)+len(cl.queued)), sized(1, 1))))
			}
			for len(cl.queued) == 0 {
				small()
			}
			cl.submit(from("a", 0, request("large", sized(4, 4))))
			before := len(cl.started) + 1 // one was waiting
			for steps := 0; !cl.runs("large"); steps++ {
				if steps > 30*scheduler.Patience {
					t.Fatalf("it still waits: %s", cl.Why("large")["large"].Reason())
				}
				small()
				cl.endOldest(endless...)
			}
			if passed := slices.Index(cl.started, "large") - before; c.flooder == "a" && passed < scheduler.Patience-1 {
				t.Errorf("only %d jobs passed it", passed)
			}
		})
	}
}

func TestNoLowerPriorityPassesAndAHigherOneOverridesAHold(t *testing.T) {
	c := newCluster(node("n", 4, 4))
	c.submit(from("a", 0, request("running", sized(2, 2))), from("a", 1, request("large", sized(4, 4))), from("a", 0, request("low", sized(1, 1))))
	c.wantWaiting(t, "low", "keeping room for job large")
	c.submit(from("b", 100, request("stranger", sized(1, 1))))
	c.wantWaiting(t, "stranger", "a job of another namespace")
	if c.submit(from("a", 2, request("urgent", sized(1, 1)))); !c.runs("urgent") || c.runs("low") {
		t.Errorf("the jobs started as %v", c.started)
	}
	c.Dequeue("large")
	if c.dispatch(); !c.runs("low") && !c.runs("stranger") {
		t.Errorf("the node is still kept for a job that has left: %v have started", c.started)
	}
}

func TestJobThatCannotStartHoldsUpNeitherOtherPoolsNorOtherNamespaces(t *testing.T) {
	other := node("other", 100, 100)
	other.Pool = "other"
	c := newCluster(node("n", 100, 100), other)
	c.SetQuota("a", model.Quota{MilliCPU: new(int64(100_000))})
	c.submit(from("a", 0, request("running", sized(1, 1))), from("a", 9, request("large", sized(100, 1))), from("b", 9, request("huge", sized(101, 1))))
	for i := range 4 * scheduler.Patience {
		c.submit(from("a", 0, request(fmt.Sprint("a", i), model.Demand{Pool: "other", Resources: resources(1, 1)})))
		c.submit(from("b", 0, request(fmt.Sprint("b", i), sized(1, 1))))
	}
	if got := c.Waiting(); !slices.Equal(got, []string{"large", "huge"}) {
		t.Errorf("the queue is %v", got)
	}
	c.wantWaiting(t, "large", "the quota of namespace a has too little left")
}

// No request here is smaller than another in every way, which is the hardest case for a lane.
func TestTheOneJobThatFitsIsFoundAmongManyThatNearlyDo(t *testing.T) {
	const jobs = 300
	c := newCluster()
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(jobs) {
		c.submit(request(fmt.Sprint(i), sized(int64(1+i), int64(jobs-i))))
	}
	for _, i := range rand.New(rand.NewPCG(2, 2)).Perm(jobs) {
		id := fmt.Sprint(i)
		c.SetNode(node("n", int64(1+i), int64(jobs-i)))
		if c.dispatch(); !c.runs(id) || len(c.running) != 1 {
			t.Fatalf("on a node of the size of job %s, %v run", id, c.running)
		}
		c.end(id)
	}
}

func TestManyKindsOfDemandShareTheNodesBooks(t *testing.T) {
	const nodes, kinds = 10, 100
	cards := alikeNodes(nodes, 1000, 1000)
	for i := range cards {
		cards[i].GPUs = []model.GPU{{ID: "card", VRAM: 80 * gib}}
	}
	c := newCluster(cards...)
	for i := range 3 * kinds { // more than there is room to keep views for
		id := fmt.Sprint(i)
		if c.submit(request(id, asking(1, int64(1+i%kinds)))); c.runs(id) != (i < nodes) {
			t.Fatalf("job %s runs: %t, with %v on the nodes", id, c.runs(id), c.perNode())
		} else if i >= nodes {
			c.endOldest()
		}
		if got := c.perNode(); len(got) != min(i+1, nodes) || slices.Max(got) != 1 {
			t.Fatalf("after job %s the nodes run %v jobs", id, got)
		}
	}
}
