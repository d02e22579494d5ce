package scheduler_test

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/scheduler"
)

func resources(cores, gib int64) model.Resources {
	return model.Resources{MilliCPU: cores * 1000, Memory: gib << 30}
}

func TestPlacementNamesANodeOrTheNearestMiss(t *testing.T) {
	var index scheduler.Index
	index.SetNode(model.Node{ID: "large", Pool: "p", Machine: model.Machine{Capacity: resources(8, 16)}})
	index.SetNode(model.Node{ID: "able", Pool: "p", Machine: model.Machine{Capacity: resources(2, 2), Capabilities: []model.Capability{model.CanLimitPIDs}}})
	index.Book(model.Allocation{Node: "large", Demand: model.Demand{Resources: resources(4, 12)}})
	for _, c := range []struct {
		demand model.Demand
		fit    scheduler.Fit
		text   string // the node, or part of the reason
	}{
		{model.Demand{Pool: "p", Resources: resources(4, 4)}, scheduler.Now, "large"},
		{model.Demand{Pool: "p", Capabilities: []model.Capability{model.CanLimitPIDs}}, scheduler.Now, "able"},
		{model.Demand{Pool: "p", Resources: resources(1, 5)}, scheduler.Later, "5 GiB of memory asked, 4 GiB free"},
		{model.Demand{Pool: "p", Resources: resources(5, 1)}, scheduler.Later, "5 CPUs asked, 4 free"},
		{model.Demand{Pool: "p", Resources: resources(9, 1)}, scheduler.TooLarge, "no node is large enough"},
		{model.Demand{Pool: "p", Capabilities: []model.Capability{model.CanLimitCPU}}, scheduler.Unable, "cannot enforce a cpu-limit"},
		{model.Demand{Pool: "p", Capabilities: []model.Capability{model.CanSEVSNP}}, scheduler.TooLarge, "trusted execution environment SEV-SNP"},
		{model.Demand{Pool: "p", Capabilities: []model.Capability{model.CanSEVSNP, model.CanLimitCPU}}, scheduler.Unable, "cannot enforce a cpu-limit"},
		{model.Demand{Pool: "other"}, scheduler.Unable, `no node is in the pool "other"`},
	} {
		if got := index.Place(c.demand); got.Fit != c.fit || !strings.Contains(got.Node+got.Reason, c.text) {
			t.Errorf("Place(%+v) = %+v, want fit %d with %q", c.demand, got, c.fit, c.text)
		}
	}
}

func TestNodeThatShrinksKeepsItsBooks(t *testing.T) {
	var index scheduler.Index
	index.SetNode(model.Node{ID: "n", Machine: model.Machine{Capacity: resources(4, 4)}})
	running := model.Allocation{Node: "n", Demand: model.Demand{Resources: resources(3, 3)}}
	index.Book(running)
	index.SetNode(model.Node{ID: "n", Machine: model.Machine{Capacity: resources(2, 2)}})
	demand := model.Demand{Resources: resources(1, 1)}
	if got := index.Place(demand); got.Fit != scheduler.Later || !strings.Contains(got.Reason, "0 B free") {
		t.Errorf("on an overfull node, Place = %+v", got)
	}
	index.Refund(running)
	if got := index.Place(demand); got.Fit != scheduler.Now || index.Booked("n") != (model.Resources{}) {
		t.Errorf("after the refund, Place = %+v with %+v booked", got, index.Booked("n"))
	}
}
