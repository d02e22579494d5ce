package runner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
)

// An orderedPlay is a graph whose tasks obey at once, with its journal.
type orderedPlay struct {
	*graph
	journal []entry
	starts  []string
}

func (p *orderedPlay) record(state model.TaskState) {
	state = p.observe(state)
	p.journal = append(p.journal, entry{Task: &state})
}

func (p *orderedPlay) order(verb model.Verb, tasks ...int) {
	o := model.Order{Generation: p.obeyed + 1, Verb: verb, Tasks: tasks}
	p.journal = append(p.journal, entry{Order: &o})
	p.obey(o)
}

func (p *orderedPlay) become(i int, phase model.TaskPhase) {
	p.record(model.TaskState{Index: i, Run: p.tasks[i].Run, Phase: phase, Ready: p.tasks[i].Ready || phase != model.TaskStopped})
}

// step takes the steps that are due, but leaves ordered tasks running.
func (p *orderedPlay) step() (done bool) {
	for {
		steps, done := p.next()
		if len(steps) == 0 {
			return done
		}
		for _, s := range steps {
			switch {
			case s.start:
				p.starts = append(p.starts, p.plan.Tasks[s.task].Name)
				p.become(s.task, model.TaskRunning)
			case s.stop:
				p.become(s.task, model.TaskStopped)
			default:
				p.record(s.state)
			}
		}
	}
}

func (p *orderedPlay) settle() (done bool) {
	for {
		done = p.step()
		i := slices.IndexFunc(p.tasks, func(t model.TaskState) bool { return t.Ordered != "" })
		if i < 0 {
			return done
		}
		p.become(i, model.TaskStopped)
	}
}

func TestOrders(t *testing.T) {
	plan := &model.Plan{Tasks: []model.Task{
		{Name: "a"}, {Name: "b", Stage: 1}, {Name: "side", Stage: 1, DependsOn: []int{1}, StopWithDependencies: true},
		{Name: "c", Stage: 2}, {Name: "d", Stage: 3},
	}}
	for name, c := range map[string]struct {
		verb  model.Verb
		tasks []int
		want  string
	}{
		"a restart spares the sidecar":         {model.VerbRestart, []int{1}, "a b side b c d"},
		"a group restarts in its order":        {model.VerbRestart, []int{2, 1}, "a b side b side c d"},
		"a stop lets the job go on":            {model.VerbStop, []int{1}, "a b side c d"},
		"a move ahead skips what lies between": {model.VerbMove, []int{4}, "a b side d"},
		"a move back goes on with what is new": {model.VerbMove, []int{0}, "a b side a c d"},
		"an order for another stage is void":   {model.VerbRestart, []int{0}, "a b side c d"},
	} {
		p := &orderedPlay{graph: newGraph(plan)}
		p.settle()
		p.become(0, model.TaskSucceeded)
		p.settle()
		p.order(c.verb, c.tasks...)
		for !p.settle() {
			p.become(slices.IndexFunc(p.tasks, func(t model.TaskState) bool { return t.Phase == model.TaskRunning }), model.TaskSucceeded)
		}
		if got := strings.Join(p.starts, " "); got != c.want || p.outcome(time.Time{}) != (model.Outcome{}) {
			t.Errorf("%s: started %q with the outcome %+v, want %q and success", name, got, p.outcome(time.Time{}), c.want)
		}
	}
}

func TestUnderAnyOrdersOneStageRunsAtATimeAndTheJournalReplays(t *testing.T) {
	for seed := range uint64(500) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			plan := randomPlan(random)
			p := &orderedPlay{graph: newGraph(plan)}
			for orders := 0; !p.step(); {
				running := slices.DeleteFunc(slices.Clone(p.tasks), func(s model.TaskState) bool { return s.Phase != model.TaskRunning })
				if len(running) == 0 {
					t.Fatalf("the plan is stuck: %+v", p.tasks)
				}
				if slices.ContainsFunc(running, func(s model.TaskState) bool { return plan.Tasks[s.Index].Stage != plan.Tasks[running[0].Index].Stage }) {
					t.Fatalf("two stages run at once: %+v", running)
				}
				switch chosen := running[random.IntN(len(running))]; {
				case orders < 6 && random.IntN(2) == 0:
					orders++
					p.order([]model.Verb{model.VerbStop, model.VerbRestart, model.VerbMove}[random.IntN(3)], random.IntN(len(p.tasks)))
				case chosen.Ordered != "" && random.IntN(4) > 0:
					p.become(chosen.Index, model.TaskStopped)
				default:
					p.become(chosen.Index, model.TaskSucceeded)
				}
				again := newGraph(plan)
				if again.replay(p.journal); !cmp.Equal(again.tasks, p.tasks) {
					t.Fatalf("replay (-live +replayed):\n%s", cmp.Diff(p.tasks, again.tasks))
				}
			}
			if p.cause != "" {
				t.Errorf("orders ended the plan with the cause %q", p.cause)
			}
		})
	}
}
