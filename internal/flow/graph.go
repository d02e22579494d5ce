package flow

import (
	"cmp"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

// graphTasks returns a task for each op, with only its place in the graph set.
//
// Each group is a stage, in order of first appearance. An op with no group is a
// group named by its id, unless it has dependencies: then it opens no stage and
// joins the latest of theirs, to start as soon as they are ready.
func graphTasks(ops []jobspec.Op) []model.Task {
	const unplaced = -1
	index := make(map[string]int, len(ops))
	for i := range ops {
		index[ops[i].ID] = i
	}

	tasks := make([]model.Task, len(ops))
	stages := map[string]int{}
	for i := range ops {
		e, t := ops[i].Execution, &tasks[i]
		t.Name, t.Group, t.Stage = ops[i].ID, cmp.Or(e.Group, ops[i].ID), unplaced
		for _, id := range e.DependsOn {
			t.DependsOn = append(t.DependsOn, index[id])
		}
		t.StopWithDependencies = e.StopIfDependentStops && t.DependsOn != nil
		if e.Group != "" || t.DependsOn == nil {
			if _, ok := stages[t.Group]; !ok {
				stages[t.Group] = len(stages)
			}
			t.Stage = stages[t.Group]
		}
	}

	var place func(t *model.Task) int
	place = func(t *model.Task) int {
		if t.Stage == unplaced {
			t.Stage = 0
			for _, dependency := range t.DependsOn {
				t.Stage = max(t.Stage, place(&tasks[dependency]))
			}
		}
		return t.Stage
	}
	for i := range tasks {
		place(&tasks[i])
	}
	return tasks
}
