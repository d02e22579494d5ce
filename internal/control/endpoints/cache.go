package endpoints

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/model"
)

// A task or a port weighs one, which stands for up to about a kilobyte.
const (
	jobWeight   = 8
	cacheWeight = 1 << 16
)

// A cache has the jobs that were asked for last, with their routes. The zero value is empty.
type cache struct {
	mu     sync.Mutex // guards the fields below
	jobs   map[string]*cachedJob
	routes map[string]model.Route
	recent list.List // of *cachedJob, the latest first
	weight int
}

type cachedJob struct {
	id      string
	unwatch func()
	// stale is set by each commit that concerns the job.
	stale atomic.Bool

	mu   sync.Mutex // guards view; taken before the cache's
	view *jobs.View

	// The cache's mutex guards these. place is nil once the job has been dropped.
	place  *list.Element
	routes []string
	weight int
}

// A notifier is the part of the ledger that tells of commits.
type notifier interface {
	OnJob(id string, changed func()) (cancel func())
}

func weightOf(v *jobs.View) int {
	weight := jobWeight + len(v.Tasks)
	for i := range v.Tasks {
		weight += len(v.Tasks[i].Endpoints)
	}
	return weight
}

// route returns a nil job for a route that it does not have.
func (c *cache) route(id string) (model.Route, *cachedJob) {
	c.mu.Lock()
	defer c.mu.Unlock()
	route, ok := c.routes[id]
	if !ok {
		return route, nil
	}
	job := c.jobs[route.Job]
	c.recent.MoveToFront(job.place)
	return route, job
}

// job returns a job's entry, which is watched from before its first read.
func (c *cache) job(id string, commits notifier) *cachedJob {
	c.mu.Lock()
	defer c.mu.Unlock()
	if job := c.jobs[id]; job != nil {
		c.recent.MoveToFront(job.place)
		return job
	}
	if c.jobs == nil {
		c.jobs, c.routes = map[string]*cachedJob{}, map[string]model.Route{}
	}
	job := &cachedJob{id: id}
	job.unwatch = commits.OnJob(id, func() { job.stale.Store(true) })
	c.jobs[id], job.place = job, c.recent.PushFront(job)
	return job
}

func (c *cache) addRoute(job *cachedJob, route model.Route) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.routes[route.Endpoint]; !known && job.place != nil {
		c.routes[route.Endpoint], job.routes = route, append(job.routes, route.Endpoint)
	}
}

// weigh records a job's size and makes room for it. The latest job stays, however large.
func (c *cache) weigh(job *cachedJob, weight int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if job.place == nil {
		return
	}
	c.weight, job.weight = c.weight-job.weight+weight, weight
	for c.weight > cacheWeight && c.recent.Len() > 1 {
		c.dropLocked(c.recent.Back().Value.(*cachedJob))
	}
}

func (c *cache) drop(job *cachedJob) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if job.place != nil {
		c.dropLocked(job)
	}
}

func (c *cache) dropLocked(job *cachedJob) {
	job.unwatch()
	for _, id := range job.routes {
		delete(c.routes, id)
	}
	delete(c.jobs, job.id)
	c.recent.Remove(job.place)
	c.weight, job.place = c.weight-job.weight, nil
}
