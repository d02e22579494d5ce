package nosana

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
)

// The data of the frames of /log and /status.
type (
	logEntry struct {
		Log       string `json:"log"`
		Method    string `json:"method"`
		Type      string `json:"type"`
		Timestamp int64  `json:"timestamp"`
		Job       string `json:"job"`
	}
	stateChange struct {
		Status    string            `json:"status"`
		State     map[string]string `json:"state"`
		Timestamp int64             `json:"timestamp"`
		Index     int               `json:"index"`
	}
)

// The types of a logEntry.
const (
	entryInfo    = "info"
	entrySuccess = "success"
	entryError   = "error"
)

// A milestone is a step of a job. /status gives it by name and /log in words.
type milestone struct {
	// status is Nosana's name for the step, where it has one.
	status     string
	kind, text string
	at         time.Time
	state      map[string]string
	// round tells the step from the same one in another attempt or run.
	round [2]int
}

func (s socket) streamMessages(ctx context.Context, sub subscription) error {
	return s.eachMilestone(ctx, sub.Body.Job, func(m milestone) error {
		return send(ctx, s, "log", logEntry{m.text, m.status, m.kind, m.at.UnixMilli(), sub.Body.Job})
	})
}

func (s socket) streamStates(ctx context.Context, sub subscription) error {
	index := -1
	return s.eachMilestone(ctx, sub.Body.Job, func(m milestone) error {
		state := map[string]string{"node": s.Address, "job": sub.Body.Job}
		maps.Copy(state, m.state)
		index++
		return send(ctx, s, "state", stateChange{m.status, state, m.at.UnixMilli(), index})
	})
}

// eachMilestone gives see the steps that a job's record shows, and then each new
// one, until the job has ended. Their times never go back.
func (a *api) eachMilestone(ctx context.Context, id string, see func(milestone) error) error {
	type key struct {
		status, text string
		round        [2]int
	}
	var last time.Time
	seen := map[key]bool{}
	for v, err := range a.Jobs.Watch(ctx, id) {
		if err != nil {
			return err
		}
		for _, m := range slices.Concat(openingSteps(&v.Job), opSteps(v, a.Jobs.Now()), closingSteps(&v.Job)) {
			k := key{m.status, m.text, m.round}
			if seen[k] {
				continue
			}
			if seen[k] = true; m.at.After(last) {
				last = m.at
			}
			m.at = last
			if err := see(m); err != nil {
				return err
			}
		}
	}
	return nil
}

func openingSteps(job *model.Job) (steps []milestone) {
	attempts := len(job.Allocations)
	add := func(status, text string, at time.Time, attempt int) {
		steps = append(steps, milestone{status: status, kind: entryInfo, text: text, at: at, round: [2]int{attempt}})
	}
	if job.Send != model.TransferNone {
		add("awaiting-job-definition", "waiting for the job's definition", job.CreatedAt, 0)
		if job.Phase == model.JobQueued || attempts > 0 {
			add("awaiting-job-definition-success", "the definition has arrived", cmp.Or(job.StartedAt, job.Since), 0)
		}
	}
	if attempts > 0 {
		began := job.StartedAt
		if job.Phase == model.JobRunning {
			began = job.Since // which differs for a retry
		}
		add("job-running", fmt.Sprintf("attempt %d runs on node %s", attempts, job.Node), began, attempts)
	}
	if job.Phase == model.JobQueued {
		add("job-queued", "queued: "+job.Reason, job.Since, attempts)
	}
	return steps
}

// opSteps dates now what the record has no time for.
func opSteps(v *jobs.View, now time.Time) (steps []milestone) {
	for _, i := range v.Changed {
		t, name := v.Tasks[i], v.Plan.Tasks[i].Name
		add := func(status, kind, text string, at time.Time) (state map[string]string) {
			state = map[string]string{"operation": name, "opIndex": strconv.Itoa(i), "flow": v.Job.ID}
			steps = append(steps, milestone{status, kind, "op " + name + ": " + text, at, state, [2]int{len(v.Job.Allocations), t.Run}})
			return state
		}
		if t.BeganAt.IsZero() {
			continue
		}
		add("running-operation", entryInfo, "starting", t.BeganAt)
		if t.Fetching != "" && t.ImageDigest == "" {
			add("pulling-image", entryInfo, t.Fetching, now)
		} else if t.Fetching != "" {
			add("downloading-resource", entryInfo, t.Fetching, now)
		}
		if t.ContainerID != "" && !t.StartedAt.IsZero() {
			add("running-container-success", entryInfo, "running", t.StartedAt)["image"] = t.Image
		}
		for _, e := range t.Endpoints {
			if url := v.Plan.Ingress.URL(e.ID); serves(t, e) {
				add("service-url-ready", entrySuccess, fmt.Sprintf("port %d is served at %s", e.Port, cmp.Or(url, "no URL, for lack of --listen")), now)["url"] = url
			}
		}
		switch t.Phase {
		case model.TaskSucceeded:
			add("running-operation-success", entrySuccess, "succeeded", t.EndedAt)
		case model.TaskFailed:
			add("running-operation-failed", entryError, "failed: "+t.Reason, t.EndedAt)["error"] = t.Reason
		case model.TaskStopped:
			add("stop-operation-success", entryInfo, "stopped", t.EndedAt)
		}
	}
	slices.SortStableFunc(steps, func(a, b milestone) int { return a.at.Compare(b.at) })
	return steps
}

func closingSteps(job *model.Job) (steps []milestone) {
	if job.Cause == model.CauseTimeout {
		steps = append(steps, milestone{status: "job-expired", kind: entryInfo, text: "the job's time is up", at: job.EndedAt})
	}
	if job.Phase == model.JobDelivering {
		steps = append(steps, milestone{status: "awaiting-result-send", kind: entryInfo, text: "waiting to hand over the result", at: job.Since})
	}
	if job.Phase.Ended() {
		end := milestone{status: "job-finishing-success", kind: entrySuccess, text: "job " + string(job.Phase), at: job.Since}
		end.state = map[string]string{"status": flow.Status(job), "exitCode": strconv.Itoa(job.ExitCode)}
		if job.Phase != model.JobSucceeded {
			end.kind, end.text = entryError, end.text+": "+job.Reason
		}
		steps = append(steps, end)
	}
	return steps
}
