package volumes

import (
	"errors"
	"testing"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
)

var data = model.VolumeID{Namespace: model.DefaultNamespace, Name: "data"}

// withVolume returns a cluster whose node a keeps the volume.
func withVolume(t *testing.T) (*ledger.State, model.VolumeHome) {
	s := ledger.NewState()
	s.Apply(model.Changes{Nodes: []model.Node{{ID: "a", Key: "first", Pool: model.DefaultPool}}})
	home, err := settle(s, data, "", time.Unix(1, 0))
	if err != nil || home.Node != "a" {
		t.Fatalf("the home is %+v: %v", home, err)
	}
	s.Apply(model.Changes{VolumeHomes: []model.VolumeHome{home}})
	return s, home
}

func TestNamesakeOfARemovedHomeGetsTheVolumeOnlyWhenAsked(t *testing.T) {
	s, _ := withVolume(t)
	s.Apply(model.Changes{DeletedNodes: []string{"a"}})
	s.Apply(model.Changes{Nodes: []model.Node{{ID: "a", Key: "second", Pool: model.DefaultPool}}})
	copies := withHomes(s, data.Namespace, "", []Copy{{Node: "a", Volume: model.Volume{Name: data.Name}}}, nil)
	if len(copies) != 2 || copies[0].Problem != stray || copies[1].Problem != "its node has been removed" {
		t.Errorf("the list is %+v", copies)
	}
	if home, err := settle(s, data, "", time.Unix(2, 0)); !errors.Is(err, model.ErrConflict) {
		t.Errorf("without a node, the home became %+v: %v", home, err)
	}
	if home, err := settle(s, data, "a", time.Unix(2, 0)); err != nil || s.Index.Gone(home) {
		t.Errorf("with a node, the home became %+v: %v", home, err)
	}
}

func TestHomeStaysWhileAJobOfItsNamespaceHasBeenPlacedWithIt(t *testing.T) {
	for namespace, inUse := range map[string]bool{data.Namespace: true, "other": false} {
		s, home := withVolume(t)
		s.Apply(model.Changes{Allocations: []model.Allocation{
			{ID: "job.1", Owner: "job", Namespace: namespace, Node: "a", Demand: model.Demand{Volumes: []string{data.Name}}},
		}})
		refusal := checkRemoval(s, data, true)
		if _, err := s.Decide(time.Unix(2, 0), forget(home)); err != nil {
			t.Fatal(err)
		}
		if _, kept := s.Index.Home(data); kept != inUse || errors.Is(refusal, model.ErrConflict) != inUse {
			t.Errorf("with a job of namespace %s, the home is kept: %t, and a removal gives %v", namespace, kept, refusal)
		}
	}
}
