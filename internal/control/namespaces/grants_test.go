package namespaces

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/berth/berth/internal/model"
)

func TestPortGrantsAreExactlyWhatWasAllowedAndNotDenied(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const lowest = 65535 - 39
	pick := func() model.PortGrant {
		first := lowest + random.IntN(40)
		return model.PortGrant{First: uint16(first), Last: uint16(min(first+random.IntN(8), 65535))}
	}
	in := func(port int, ranges ...model.PortGrant) bool {
		return slices.ContainsFunc(ranges, func(g model.PortGrant) bool { return int(g.First) <= port && port <= int(g.Last) })
	}
	var have []model.PortGrant
	for range 200 {
		add, remove := pick(), pick()
		got, err := updatePorts(have, []model.PortGrant{add}, []model.PortGrant{remove})
		for port := lowest - 1; port <= 65535; port++ {
			if want := in(port, add) || in(port, have...) && !in(port, remove); err != nil || in(port, got...) != want {
				t.Fatalf("%v with %v and without %v gives %v, %v", have, add, remove, got, err)
			}
		}
		have = got
	}
}

func TestPathGrantsAreCleanAndAMistypedRemovalIsRefused(t *testing.T) {
	have, err := updatePaths([]model.PathGrant{{Path: "/data"}}, []model.PathGrant{{Path: "/x/../data/", ReadOnly: true}}, nil)
	if want := []model.PathGrant{{Path: "/data", ReadOnly: true}}; err != nil || !slices.Equal(have, want) {
		t.Errorf("got %v, %v, want %v", have, err, want)
	}
	for _, path := range []string{"/date", "data", ""} {
		if _, err := updatePaths(have, nil, []model.PathGrant{{Path: path}}); err == nil {
			t.Errorf("the grant of %q was taken away", path)
		}
	}
}
