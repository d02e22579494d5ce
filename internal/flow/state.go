package flow

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/berth/berth/internal/model"
)

// The JSON of a flow state, less the lists that are streamed into it.
type (
	flowState struct {
		Status    string `json:"status"`
		StartTime int64  `json:"startTime"`
		EndTime   *int64 `json:"endTime"`
		// Secrets has the job's endpoints under its id, and "urlmode".
		Secrets map[string]json.RawMessage `json:"secrets"`
		Errors  []flowError                `json:"errors,omitempty"`
	}
	flowError struct {
		Status string `json:"status"`
		Error  string `json:"error"`
	}
	opState struct {
		OperationID string                 `json:"operationId"`
		Group       string                 `json:"group"`
		ProviderID  *string                `json:"providerId"`
		Status      string                 `json:"status"`
		StartTime   *int64                 `json:"startTime"`
		EndTime     *int64                 `json:"endTime"`
		ExitCode    *int                   `json:"exitCode"`
		Results     map[string]resultState `json:"results,omitzero"`
		Errors      []errorState           `json:"errors"`
		Diagnostics diagnostics            `json:"diagnostics"`
	}
	errorState struct {
		Event   string `json:"event"`
		Message string `json:"message"`
		Code    int    `json:"code,omitempty"`
	}
	diagnostics struct {
		Reason endReason     `json:"reason"`
		State  *runtimeState `json:"state,omitempty"`
	}
	endReason struct {
		HostShutDown bool   `json:"hostShutDown"`
		JobStopped   bool   `json:"jobStopped"`
		JobExpired   bool   `json:"jobExpired"`
		Reason       string `json:"reason,omitempty"`
	}
	runtimeState struct {
		Status                                       string
		Running, Paused, Restarting, OOMKilled, Dead bool
		Pid, ExitCode                                int
		Error                                        string
		StartedAt, FinishedAt                        time.Time
		RestartCount                                 int
	}
)

// A resultState is written as its list of values, or as the text of its error.
type resultState model.Result

func (r resultState) MarshalJSON() ([]byte, error) {
	if r.Error != "" {
		return json.Marshal(r.Error)
	}
	return json.Marshal(append([]*string{}, r.Values...))
}

// WriteState writes a job as a Nosana flow state: one line of JSON. tasks has an
// entry for each task of the plan. Logs are streamed, so memory does not grow
// with them, and after an error w holds an unfinished document.
func WriteState(w io.Writer, job *model.Job, plan *model.Plan, tasks []model.TaskState, logs LogSource) error {
	if len(tasks) != len(plan.Tasks) {
		return fmt.Errorf("write flow state: %d task states for %d tasks", len(tasks), len(plan.Tasks))
	}
	// A bufio.Writer keeps its first error, so a later check covers every write.
	out := bufio.NewWriterSize(w, 64<<10)
	state := newFlowState(job)
	state.Secrets = secrets(job, plan, tasks)
	if err := openList(out, state, "opStates"); err != nil {
		return err
	}
	records := &recordWriter{out: out}
	for i := range tasks {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		if err := openList(out, newOpState(job, &plan.Tasks[i], tasks[i]), "logs"); err != nil {
			return err
		}
		if logs != nil && (tasks[i].Phase != model.TaskPending || tasks[i].Run > 0) {
			if err := records.writeLog(logs(i)); err != nil {
				return fmt.Errorf("log of %s: %w", plan.Tasks[i].Name, err)
			}
		}
		_, _ = out.WriteString("]}")
	}
	_, _ = out.WriteString("]}\n")
	return out.Flush()
}

// openList writes an object and leaves it open inside a last member, a list.
func openList[T flowState | opState](out *bufio.Writer, object T, key string) error {
	text, err := json.Marshal(object)
	if err != nil {
		return fmt.Errorf("encode flow state: %w", err)
	}
	_, err = out.Write(append(text[:len(text)-1], `,"`+key+`":[`...))
	return err
}

func newFlowState(job *model.Job) flowState {
	s := flowState{StartTime: job.CreatedAt.UnixMilli(), EndTime: millis(job.EndedAt)}
	if !job.StartedAt.IsZero() {
		s.StartTime = job.StartedAt.UnixMilli()
	}
	for _, e := range job.Errors {
		status := "logistics-error"
		if e.Invalid {
			status = "validation-error"
		}
		s.Errors = append(s.Errors, flowError{status, e.Message})
	}
	switch {
	case job.Phase == model.JobAwaiting:
		s.Status = "waiting-for-job-definition"
	case job.Phase == model.JobDelivering:
		s.Status = "waiting-for-result"
	case job.Phase == model.JobQueued:
		s.Status = "init"
	case job.Phase == model.JobRunning:
		s.Status = "running"
	case job.Phase == model.JobStopped:
		s.Status = "stopped"
	case job.Cause == model.CauseNodeDown, job.Phase == model.JobFailed && len(job.Errors) > 0 && len(job.Allocations) == 0:
		s.Status = "failed"
	default:
		// In a flow state only the op shows that it failed.
		s.Status = "success"
	}
	return s
}

func newOpState(job *model.Job, task *model.Task, t model.TaskState) opState {
	if job.Phase.Ended() && job.Cause != "" && !t.Phase.Ended() {
		t.Phase, t.Cause, t.ExitCode, t.EndedAt, t.Reason = model.TaskStopped, job.Cause, 0, job.EndedAt, ""
	}
	s := opState{
		OperationID: task.Name,
		Group:       task.Group,
		StartTime:   cmp.Or(millis(t.BeganAt), millis(t.StartedAt)),
		Errors:      []errorState{},
	}
	s.Status, s.Diagnostics.Reason = opStatus(t)
	if t.ContainerID != "" {
		s.ProviderID = &t.ContainerID
	}
	if t.Phase.Ended() && t.Phase != model.TaskSkipped {
		s.EndTime, s.ExitCode = millis(t.EndedAt), &t.ExitCode
	}
	if len(task.Results) > 0 {
		s.Results = map[string]resultState{}
		for name, result := range t.Results {
			s.Results[name] = resultState(result)
		}
	}
	for _, e := range t.Errors {
		s.Errors = append(s.Errors, errorState{Event: errorEvent(e.Step), Message: e.Message, Code: e.HTTPStatus})
	}
	if runsContainer(task) && !t.StartedAt.IsZero() {
		s.Diagnostics.State = newRuntimeState(t)
	}
	return s
}

func opStatus(t model.TaskState) (string, endReason) {
	switch t.Phase {
	case model.TaskPending:
		return "init", endReason{}
	case model.TaskSkipped:
		return "init", endReason{Reason: t.Reason}
	case model.TaskStarting, model.TaskRunning:
		return "running", endReason{}
	case model.TaskSucceeded:
		return "success", endReason{}
	case model.TaskFailed:
		return "failed", endReason{Reason: t.Reason}
	}
	switch t.Cause {
	case model.CauseTimeout:
		return "success", endReason{JobExpired: true}
	case model.CauseOwner:
		return "stopped", endReason{JobStopped: true}
	case model.CauseNodeDown:
		return "failed", endReason{HostShutDown: true}
	case model.CauseLost, model.CauseDrain, model.CauseRestore:
		return "failed", endReason{HostShutDown: true, Reason: t.Reason}
	case model.CauseDependency:
		return "stopped", endReason{Reason: cmp.Or(t.Reason, "an op that it depends on has ended")}
	case model.CauseFailFast:
		return "stopped", endReason{Reason: cmp.Or(t.Reason, "another op failed, and the job has fail-fast set")}
	}
	return "stopped", endReason{Reason: t.Reason}
}

func errorEvent(step model.Step) string {
	switch step {
	case model.StepPull:
		return "image-pull-error"
	case model.StepDownload:
		return "resource-error"
	case model.StepRun:
		return "container-runtime-error"
	}
	return "operation-error"
}

func newRuntimeState(t model.TaskState) *runtimeState {
	s := &runtimeState{OOMKilled: t.OutOfMemory, StartedAt: t.StartedAt.UTC(), RestartCount: t.Restarts}
	switch {
	case t.Phase.Ended():
		s.Status, s.ExitCode, s.FinishedAt = "exited", t.ExitCode, t.EndedAt.UTC()
	case t.PID == 0:
		s.Status, s.Running, s.Restarting = "restarting", true, true
	default:
		s.Status, s.Running, s.Pid = "running", true, t.PID
	}
	return s
}

// millis returns Unix milliseconds, or nil for the zero time.
func millis(t time.Time) *int64 {
	if t.IsZero() {
		return nil
	}
	return new(t.UnixMilli())
}
