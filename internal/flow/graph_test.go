package flow

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/jobspec"
)

func TestStages(t *testing.T) {
	// An op is written as id, id@group, or either with <dependency,dependency.
	for _, tc := range []struct {
		ops  string
		want []int
	}{
		{"a b c", []int{0, 1, 2}},
		{"a@x b@y c@x<a", []int{0, 1, 0}},
		{"a b<a c", []int{0, 0, 1}},
		{"a b c d<b,a", []int{0, 1, 2, 1}},
		{"c<b b<a z a", []int{1, 1, 0, 1}},
		{"a@x b x", []int{0, 1, 0}},
		{"a@x b x<b c@x", []int{0, 1, 1, 0}},
	} {
		var ops []jobspec.Op
		for text := range strings.FieldsSeq(tc.ops) {
			text, dependencies, _ := strings.Cut(text, "<")
			id, group, _ := strings.Cut(text, "@")
			ops = append(ops, jobspec.Op{ID: id, Execution: jobspec.Execution{
				Group: group, DependsOn: strings.Fields(strings.ReplaceAll(dependencies, ",", " ")),
			}})
		}
		var got []int
		for _, task := range graphTasks(ops) {
			got = append(got, task.Stage)
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: stages %v, want %v", tc.ops, got, tc.want)
		}
	}
}

func TestStagesHaveNoGapsAndDependenciesNeverComeLater(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		ops := make([]jobspec.Op, 1+random.IntN(8))
		for i := range ops {
			// Groups are named like ops, so that the two collide.
			e := jobspec.Execution{Group: []string{"", "", "0", "3"}[random.IntN(4)]}
			for _, earlier := range ops[:i] {
				if earlier.Execution.Group == e.Group && random.IntN(3) == 0 {
					e.DependsOn = append(e.DependsOn, earlier.ID)
				}
			}
			ops[i] = jobspec.Op{ID: fmt.Sprint(i), Execution: e}
		}
		random.Shuffle(len(ops), func(i, j int) { ops[i], ops[j] = ops[j], ops[i] })

		tasks, stages := graphTasks(ops), map[int]bool{}
		for _, task := range tasks {
			stages[task.Stage] = true
			for _, i := range task.DependsOn {
				if tasks[i].Stage > task.Stage {
					t.Fatalf("%s depends on a later stage in %+v", task.Name, tasks)
				}
			}
		}
		if used := slices.Sorted(maps.Keys(stages)); used[0] != 0 || used[len(used)-1] != len(used)-1 {
			t.Fatalf("stages %v in %+v", used, tasks)
		}
	}
}

func TestStopWithDependencies(t *testing.T) {
	tasks := compile(t, `ops:
- {type: container/run, id: a, args: {image: x}, execution: {depends_on: [], stop_if_dependent_stops: true}}
- {type: container/run, id: b, args: {image: x}, execution: {depends_on: [a], stop_if_dependent_stops: true}}
`, Overrides{}).Plan.Tasks
	if b := tasks[1]; tasks[0].StopWithDependencies || !b.StopWithDependencies || b.Group != "b" || !slices.Equal(b.DependsOn, []int{0}) {
		t.Errorf("tasks = %+v", tasks)
	}
}
