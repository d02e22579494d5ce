package flow

import "github.com/berth/berth/internal/model"

// An Outline encodes as a flow state without logs and container ids, and with
// "errors" even if there are none.
type Outline struct {
	flowState
	Errors   []flowError `json:"errors"`
	OpStates []opOutline `json:"opStates"`
}

type opOutline struct {
	opState
	// Hidden is always nil. It takes the place of the embedded field of its name.
	Hidden *string `json:"providerId,omitempty"`
}

// NewOutline takes the arguments of [WriteState].
func NewOutline(job *model.Job, plan *model.Plan, tasks []model.TaskState) Outline {
	o := Outline{flowState: newFlowState(job), OpStates: make([]opOutline, len(tasks))}
	o.Secrets, o.Errors = secrets(job, plan, tasks), append([]flowError{}, o.flowState.Errors...)
	for i := range tasks {
		o.OpStates[i].opState = newOpState(job, &plan.Tasks[i], tasks[i])
	}
	return o
}

// Status returns the status that a job has in its flow state.
func Status(job *model.Job) string { return newFlowState(job).Status }
