package endpoints

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/berth/berth/internal/model"
)

// watches counts the open watches of each job.
type watches map[string]int

func (w watches) OnJob(id string, _ func()) func() {
	w[id]++
	return func() {
		if w[id]--; w[id] == 0 {
			delete(w, id)
		}
	}
}

// Callers keep an entry while others drop it, so the steps also use dropped ones.
func TestCacheStaysBoundedAndWatchesExactlyWhatItHolds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var c cache
	watched, held := watches{}, []*cachedJob{}
	for step := range 5000 {
		held = append(held[max(0, len(held)-8):], c.job(fmt.Sprint("job", random.IntN(30)), watched))
		switch job := held[random.IntN(len(held))]; random.IntN(5) {
		case 0:
			c.drop(job)
		case 1, 2:
			c.weigh(job, random.IntN(cacheWeight/3))
		default:
			c.addRoute(job, model.Route{Endpoint: fmt.Sprint(job.id, "-", random.IntN(3)), Job: job.id})
		}

		weight, routes := 0, 0
		for id, job := range c.jobs {
			if weight, routes = weight+job.weight, routes+len(job.routes); watched[id] != 1 {
				t.Fatalf("step %d: %s has %d watches", step, id, watched[id])
			}
			for _, endpoint := range job.routes {
				if route := c.routes[endpoint]; route.Job != id {
					t.Fatalf("step %d: %s leads to %q", step, endpoint, route.Job)
				}
			}
		}
		if weight != c.weight || weight > cacheWeight || routes != len(c.routes) || len(watched) != len(c.jobs) || c.recent.Len() != len(c.jobs) {
			t.Fatalf("step %d: %d jobs weigh %d and have %d routes, but the cache counts %d, %d and %d, with %d watches",
				step, len(c.jobs), weight, routes, c.recent.Len(), c.weight, len(c.routes), len(watched))
		}
	}
}
