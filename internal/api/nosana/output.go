package nosana

import (
	"cmp"
	"context"
	"time"

	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
)

// A logLine is the data of a frame of /flog.
type logLine struct {
	Op        string `json:"opId"`
	Group     string `json:"group"`
	Type      string `json:"type"`
	Timestamp int64  `json:"timestamp"`
	Message   string `json:"message"`
}

// The types of a logLine.
const (
	lineContainer = "container"
	lineInfo      = "info"
	lineError     = "error"
)

// streamOutput serves /flog.
func (s socket) streamOutput(ctx context.Context, sub subscription) error {
	want := sub.Body
	if want.Type != "" && want.Type != lineContainer && want.Type != lineInfo && want.Type != lineError {
		return closing{closeUnknownJob, "the type must be container, info or error"}
	}
	var last int64
	o := output{open: map[string]*flow.Lines{}, now: s.Jobs.Now, send: func(line logLine) error {
		if want.Group != "" && want.Group != line.Group || want.Type != "" && want.Type != line.Type {
			return nil
		}
		last = max(line.Timestamp, last+1) // clients tell lines apart by it
		line.Timestamp = last
		return send(ctx, s, "flog", line)
	}}
	return s.Jobs.FollowLogs(ctx, jobs.LogQuery{Job: want.Job, Task: want.Op, Began: o.begin, Ended: o.end}, o.add)
}

// An output turns tasks' logs into lines, and marks the start and end of each run.
type output struct {
	open map[string]*flow.Lines
	now  func() time.Time
	send func(logLine) error
}

func (o output) say(task *model.Task, kind string, at time.Time, text string) error {
	return o.send(logLine{task.Name, task.Group, kind, cmp.Or(at, o.now()).UnixMilli(), text})
}

func (o output) begin(task *model.Task, state model.TaskState) error {
	if o.open[task.Name] == nil {
		o.open[task.Name] = &flow.Lines{Emit: func(stream model.Stream, at time.Time, text []byte) error {
			if stream == model.NodeErr {
				return o.say(task, lineError, at, string(text))
			}
			return o.say(task, lineContainer, at, string(text))
		}}
	}
	return o.say(task, lineInfo, state.BeganAt, "Operation Started: "+task.Name)
}

// add is a jobs.LogSink.
func (o output) add(task string, chunk *model.LogChunk) error {
	if chunk == nil {
		return o.open[task].Flush()
	}
	return o.open[task].Add(*chunk)
}

func (o output) end(task *model.Task, state model.TaskState) error {
	delete(o.open, task.Name)
	for _, e := range state.Errors {
		if e.Step == model.StepResolve {
			continue // the log has it
		}
		if err := o.say(task, lineError, state.EndedAt, e.Message); err != nil {
			return err
		}
	}
	return o.say(task, lineInfo, state.EndedAt, "Operation Completed: "+task.Name)
}
