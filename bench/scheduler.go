package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"text/tabwriter"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/scheduler"
)

const (
	smallCluster, largeCluster = 10, 10_000
	batchSize                  = 100_000
	// The two clusters take turns, for so many rounds of so many jobs.
	schedulerRounds, jobsARound = 201, 500
)

// A testCluster is the scheduler alone, with nodes of several sizes, some of which hold the image.
type testCluster struct {
	*scheduler.Index
	random  *rand.Rand
	running []model.Allocation
	jobs    int
}

func newTestCluster(nodes int, strategy model.Strategy) *testCluster {
	c := &testCluster{Index: scheduler.New(), random: rand.New(rand.NewPCG(1, 1))}
	c.SetPool(model.PoolSettings{Pool: model.DefaultPool, Strategy: strategy})
	for i := range nodes {
		n := model.Node{ID: fmt.Sprint("node-", i), Pool: model.DefaultPool, Labels: map[string]string{"rack": fmt.Sprint(i / 40)}}
		n.Capacity = model.Resources{MilliCPU: 16_000 << (i % 3), Memory: 64<<30<<(i%2) - c.random.Int64N(1<<30), Disk: 1 << 40}
		if i%10 != 0 {
			n.Images = []string{image}
		}
		c.SetNode(n)
	}
	return c
}

// request returns a job of up to 4 CPUs and 16 GiB, in one of four namespaces. Hardly two are alike.
func (c *testCluster) request() scheduler.Request {
	c.jobs++
	size := model.Resources{MilliCPU: 100 * (1 + c.random.Int64N(40)), Memory: (1 + c.random.Int64N(16<<10)) << 20}
	return scheduler.Request{
		ID: fmt.Sprint(c.jobs), Namespace: "abcd"[c.jobs%4:][:1], Demand: model.Demand{Pool: model.DefaultPool, Resources: size, Image: image},
	}
}

func (c *testCluster) book(r scheduler.Request, p scheduler.Placement) {
	a := model.Allocation{Owner: r.ID, Namespace: r.Namespace, Demand: r.Demand, Node: p.Node}
	c.Book(a)
	c.running = append(c.running, a)
}

// offer queues a job, and starts it if it can start. Otherwise it takes the job back.
func (c *testCluster) offer(r scheduler.Request) bool {
	c.Enqueue(r)
	_, p, ok := c.Next()
	if c.Dequeue(r.ID); ok {
		c.book(r, p)
	}
	return ok
}

func (c *testCluster) endAny() {
	i, last := c.random.IntN(len(c.running)), len(c.running)-1
	c.Refund(c.running[i])
	c.running[i], c.running = c.running[last], c.running[:last]
}

// fill offers so many jobs for each node, and keeps those that start.
func (c *testCluster) fill(nodes, each int) {
	for range nodes * each {
		c.offer(c.request())
	}
}

// round times jobs that arrive. For each that starts another ends, which is not timed.
func (c *testCluster) round(size *model.Resources) (took time.Duration, started int) {
	for range jobsARound {
		r := c.request()
		if size != nil {
			r.Demand.Resources = *size
		}
		began := time.Now()
		ok := c.offer(r)
		if took += time.Since(began); ok {
			started++
			c.endAny()
		}
	}
	return took / jobsARound, started
}

// scheduling times the scheduler without the ledger, the store or the link, whose
// cost would hide any growth of its own.
func scheduling(context.Context, *lab) error {
	fmt.Println("\nThe scheduler alone: one job is queued, placed and booked")
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "cluster\t%d nodes\t%d nodes\tratio\tjobs that started\n", smallCluster, largeCluster)
	for _, s := range []struct {
		name     string
		strategy model.Strategy
		fill     int
		size     *model.Resources
	}{
		{"half full, spreading", model.Spread, 5, nil},
		{"half full, packing", model.Pack, 5, nil},
		{"nearly full", model.Spread, 40, nil},
		{"nothing fits", model.Spread, 40, &model.Resources{MilliCPU: 8000, Memory: 32 << 30}},
	} {
		var clusters [2]*testCluster
		for i, nodes := range []int{smallCluster, largeCluster} {
			clusters[i] = newTestCluster(nodes, s.strategy)
			clusters[i].fill(nodes, s.fill)
		}
		var times [2][]time.Duration
		var started [2]int
		for range schedulerRounds {
			for i, c := range clusters {
				took, n := c.round(s.size)
				times[i], started[i] = append(times[i], took), started[i]+n
			}
		}
		small, large := median(times[0]), median(times[1])
		const percent = schedulerRounds * jobsARound / 100
		fmt.Fprintf(table, "%s\t%s\t%s\t%.2f\t%d%% and %d%%\n", s.name, small, large, float64(large)/float64(small), started[0]/percent, started[1]/percent)
	}
	return errors.Join(table.Flush(), longQueue(), planBatch())
}

// longQueue times the turns that follow the end of a job on a full cluster.
func longQueue() error {
	const nodes, turns = 1000, 20_000
	for _, length := range []int{1000, 100_000} {
		c, queued := newTestCluster(nodes, model.Spread), map[string]scheduler.Request{}
		c.fill(nodes, 40)
		var took time.Duration
		for started := 0; started < turns; {
			for len(queued) < length {
				r := c.request()
				queued[r.ID] = r
				c.Enqueue(r)
			}
			if len(c.running) == 0 {
				return errors.New("nothing runs, and nothing starts")
			}
			began := time.Now()
			c.endAny()
			for id, p, ok := c.Next(); ok; id, p, ok = c.Next() {
				c.Dequeue(id)
				c.book(queued[id], p)
				delete(queued, id)
				started++
			}
			took += time.Since(began)
		}
		fmt.Printf("a placement on %d full nodes, with %d unlike jobs queued: %s\n", nodes, length, took/turns)
	}
	return nil
}

func planBatch() error {
	c := newTestCluster(largeCluster, model.Spread)
	batch := make([]scheduler.Request, batchSize)
	for i := range batch {
		batch[i] = c.request()
		batch[i].Demand.Resources.Memory /= 2 // so that all fit
	}
	began := time.Now()
	if _, ok := c.Plan(batch); !ok {
		return errors.New("the batch did not fit")
	}
	fmt.Printf("planning %d allocations on %d nodes, all or nothing: %s\n", batchSize, largeCluster, time.Since(began).Round(time.Millisecond))
	return nil
}
