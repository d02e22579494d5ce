package model

// An Order tells a running plan to do something to a group, or to one of its tasks.
type Order struct {
	// Generation is the allocation's generation that brought the order. Once a
	// report has that generation, the order has been taken up.
	Generation int64 `json:"generation"`
	Verb       Verb  `json:"verb"`
	// Tasks indexes the plan's tasks. They are all of one stage.
	Tasks []int `json:"tasks"`
}

// A Verb is what an Order asks for.
type Verb string

const (
	// VerbStop stops tasks of the current stage. They have not failed.
	VerbStop Verb = "stop"
	// VerbRestart runs tasks of the current stage anew, in new containers.
	VerbRestart Verb = "restart"
	// VerbMove stops the current stage and runs that of the tasks, even if it has
	// run before. Stages that it jumps over are skipped.
	VerbMove Verb = "move"
)

// CurrentStage returns the stage that is running or next to run, or -1 if all
// tasks have ended.
func (p *Plan) CurrentStage(tasks []TaskState) int {
	current := -1
	for i := range tasks {
		if stage := p.Tasks[i].Stage; !tasks[i].Phase.Ended() && (current < 0 || stage < current) {
			current = stage
		}
	}
	return current
}
