// Package volumes manages the volumes that outlive jobs, on whichever nodes they are.
// A named volume has one home, which the ledger records before any node makes it. A
// cache has none: each node keeps its own.
package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

const (
	nodesAtOnce = 32
	// settleTime is how long a list waits for jobs that have just ended to let go.
	settleTime = time.Second
)

// A Service is what the protocols call to work with volumes. A malformed name gives
// model.ErrInvalid, and an unknown one model.ErrNotFound.
type Service struct{ Nodes *nodes.Registry }

// A Copy is a volume on one node.
type Copy struct {
	model.Volume
	Node string
	// Problem says why jobs cannot use it, if they cannot.
	Problem string
}

// Create makes a volume on a node, or with "" where the scheduler would put a job. It
// leaves one that exists as it is.
func (s *Service) Create(ctx context.Context, id model.VolumeID, node string) error {
	if err := model.CheckVolumeName(id.Name); err != nil {
		return err
	}
	err := s.Nodes.Ledger.Commit(ctx, func(state *ledger.State, now time.Time) (model.Changes, error) {
		home, err := settle(state, id, node, now)
		node = home.Node
		return model.Changes{VolumeHomes: []model.VolumeHome{home}}, err
	})
	if err != nil {
		return err
	}
	host, err := s.Nodes.Node(node)
	if err != nil {
		return err
	}
	return host.CreateVolume(ctx, id.Namespace, id.Name)
}

// List returns a namespace's volumes, by name and then by node. It leaves out the
// caches of nodes that do not answer.
func (s *Service) List(ctx context.Context, namespace string) ([]Copy, error) {
	return s.gather(ctx, namespace, "")
}

// Get returns a volume at its home, or a cache on the first node that has it.
func (s *Service) Get(ctx context.Context, id model.VolumeID) (Copy, error) {
	if err := model.CheckVolumeName(id.Name); err != nil {
		return Copy{}, err
	}
	copies, err := s.gather(ctx, id.Namespace, id.Name)
	if err != nil || len(copies) == 0 {
		return Copy{}, cmp.Or(err, noVolume(id))
	}
	return copies[max(slices.IndexFunc(copies, func(c Copy) bool { return c.Problem != stray }), 0)], nil
}

const stray = "no job uses this copy, as its node is not the volume's home"

// gather returns the copies of the volume with a name, or with "" of all.
func (s *Service) gather(ctx context.Context, namespace, name string) (copies []Copy, err error) {
	settling, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	s.Nodes.AwaitCleanUp(settling)

	var mu sync.Mutex // guards copies
	failures, err := s.ask(ctx, func(node string, host link.Volumes) error {
		volumes, err := find(ctx, host, namespace, name)
		mu.Lock()
		defer mu.Unlock()
		for _, v := range volumes {
			copies = append(copies, Copy{Volume: v, Node: node})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	err = s.Nodes.Ledger.View(ctx, func(state *ledger.State) { copies = withHomes(state, namespace, name, copies, failures) })
	slices.SortFunc(copies, func(a, b Copy) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Node, b.Node)) })
	return copies, err
}

func find(ctx context.Context, host link.Volumes, namespace, name string) ([]model.Volume, error) {
	if name == "" {
		return host.ListVolumes(ctx, namespace)
	}
	v, err := host.GetVolume(ctx, namespace, name)
	if errors.Is(err, model.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return []model.Volume{v}, nil
}

// Remove deletes a volume from every node that is connected. It gives model.ErrConflict
// if a job uses it or, without force, if its home is still a member and cannot be reached.
func (s *Service) Remove(ctx context.Context, id model.VolumeID, force bool) error {
	if err := model.CheckVolumeName(id.Name); err != nil {
		return err
	}
	s.Nodes.AwaitCleanUp(ctx) // a job that has just ended may still hold the volume
	var home model.VolumeHome
	err := s.Nodes.Ledger.Commit(ctx, func(state *ledger.State, _ time.Time) (model.Changes, error) {
		home, _ = state.Index.Home(id)
		return model.Changes{}, checkRemoval(state, id, force)
	})
	if err != nil {
		return err
	}
	var removed sync.Once
	found := home.Node != ""
	failures, err := s.ask(ctx, func(_ string, host link.Volumes) error {
		err := host.RemoveVolume(ctx, id.Namespace, id.Name)
		if errors.Is(err, model.ErrNotFound) {
			return nil
		}
		removed.Do(func() { found = true })
		return err
	})
	if err != nil || !found {
		return cmp.Or(err, noVolume(id))
	}
	if len(failures) > 0 {
		node := slices.Min(slices.Collect(maps.Keys(failures)))
		return fmt.Errorf("node %s: %w", node, failures[node])
	}
	return s.Nodes.Ledger.Commit(ctx, forget(home))
}

// ask calls each node that is online, and returns the errors by node.
func (s *Service) ask(ctx context.Context, call func(node string, host link.Volumes) error) (map[string]error, error) {
	var online []string
	err := s.Nodes.Ledger.View(ctx, func(state *ledger.State) {
		for name, node := range state.Nodes {
			if node.Presence == model.NodeOnline {
				online = append(online, name)
			}
		}
	})
	var (
		mu       sync.Mutex // guards failures
		failures = map[string]error{}
		calls    errgroup.Group
	)
	calls.SetLimit(nodesAtOnce)
	for _, name := range online {
		calls.Go(func() error {
			host, err := s.Nodes.Node(name)
			if err == nil {
				err = call(name, host)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures[name] = err
			}
			return nil
		})
	}
	return failures, cmp.Or(calls.Wait(), err)
}

func noVolume(id model.VolumeID) error {
	return model.Refuse(model.ErrNotFound, fmt.Errorf("there is no volume %q; `berth volume ls` lists them", id.Name))
}
