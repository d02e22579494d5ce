package ledger

import (
	"container/list"
	"iter"
	"maps"
	"slices"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/scheduler"
)

// State is the live part of the store, in memory. Decisions read it and must
// not change it; only Apply does.
type State struct {
	Nodes      map[string]model.Node
	JoinTokens map[string]model.JoinToken
	// Namespaces holds deleted ones too. The default one exists even if it is not here.
	Namespaces map[string]model.Namespace
	Secrets    Secrets
	// Jobs holds the jobs that have not ended.
	Jobs map[string]model.Job
	// Allocations holds the allocations that are not released.
	Allocations map[string]model.Allocation
	// Index has the books: the demands and the cards of Allocations, by node.
	Index scheduler.Index

	used   map[string]model.Usage         // by namespace
	onNode map[string]map[string]struct{} // the ids in Allocations, by node
	queue  list.List                      // of job ids
	queued map[string]*list.Element
}

// NewState returns an empty state.
func NewState() *State {
	return &State{
		Nodes:       map[string]model.Node{},
		Namespaces:  map[string]model.Namespace{},
		used:        map[string]model.Usage{},
		Secrets:     Secrets{},
		JoinTokens:  map[string]model.JoinToken{},
		onNode:      map[string]map[string]struct{}{},
		Jobs:        map[string]model.Job{},
		Allocations: map[string]model.Allocation{},
		queued:      map[string]*list.Element{},
	}
}

// Queue yields the queued jobs in the order in which they were queued.
func (s *State) Queue() iter.Seq[model.Job] {
	return func(yield func(model.Job) bool) {
		for e := s.queue.Front(); e != nil; e = e.Next() {
			if !yield(s.Jobs[e.Value.(string)]) {
				return
			}
		}
	}
}

// Used returns the sum of a namespace's unreleased allocations.
func (s *State) Used(namespace string) model.Usage { return s.used[namespace] }

// OnNode returns a node's unreleased allocations, by id.
func (s *State) OnNode(node string) []model.Allocation {
	var all []model.Allocation
	for _, id := range slices.Sorted(maps.Keys(s.onNode[node])) {
		all = append(all, s.Allocations[id])
	}
	return all
}

// Apply brings the state, the queue and the books up to date.
func (s *State) Apply(c model.Changes) {
	for _, node := range c.Nodes {
		s.Nodes[node.ID] = node
		s.Index.SetNode(node)
	}
	for _, job := range c.Jobs {
		s.applyJob(job)
	}
	for _, a := range c.Allocations {
		if old, ok := s.Allocations[a.ID]; ok {
			s.Index.Refund(old)
			used := s.used[a.Namespace]
			s.used[a.Namespace] = model.Usage{Resources: used.Sub(old.Demand.Resources), GPUs: used.GPUs - int64(len(old.GPUs))}
			delete(s.Allocations, a.ID)
			delete(s.onNode[a.Node], a.ID)
		}
		if a.Status.Phase != model.AllocationReleased {
			s.Index.Book(a)
			used := s.used[a.Namespace]
			s.used[a.Namespace] = model.Usage{Resources: used.Add(a.Demand.Resources), GPUs: used.GPUs + int64(len(a.GPUs))}
			s.Allocations[a.ID] = a
			if s.onNode[a.Node] == nil {
				s.onNode[a.Node] = map[string]struct{}{}
			}
			s.onNode[a.Node][a.ID] = struct{}{}
		}
	}
	for _, id := range c.DeletedNodes {
		delete(s.Nodes, id)
		delete(s.onNode, id)
		s.Index.RemoveNode(id)
	}
	for _, namespace := range c.Namespaces {
		s.Namespaces[namespace.Name] = namespace
	}
	s.Secrets.apply(c)
	for _, token := range c.JoinTokens {
		s.JoinTokens[token.ID] = token
	}
	for _, id := range c.DeletedJoinTokens {
		delete(s.JoinTokens, id)
	}
}

func (s *State) applyJob(job model.Job) {
	if job.Phase.Ended() {
		delete(s.Jobs, job.ID)
	} else {
		s.Jobs[job.ID] = job
	}
	place, isQueued := s.queued[job.ID]
	switch {
	case job.Phase == model.JobQueued && !isQueued:
		s.queued[job.ID] = s.queue.PushBack(job.ID)
	case job.Phase != model.JobQueued && isQueued:
		s.queue.Remove(place)
		delete(s.queued, job.ID)
	}
}
