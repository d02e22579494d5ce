package nosana

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
)

// eventPause lets changes gather, since each event has the whole of a job.
const eventPause = 100 * time.Millisecond

type (
	jobInfo struct {
		flow.Outline
		Operations *operationsInfo `json:"operations"`
	}
	operationsInfo struct {
		All                progressByOp `json:"all"`
		CurrentGroup       string       `json:"currentGroup,omitempty"`
		CurrentGroupStatus progressByOp `json:"currentGroupStatus"`
	}
)

func newJobInfo(v *jobs.View) jobInfo {
	info := jobInfo{Outline: flow.NewOutline(&v.Job, v.Plan, v.Tasks)}
	if v.Job.Phase == model.JobRunning {
		o := newOperations(v)
		info.Operations = &operationsInfo{o.all(), o.currentGroup(), o.current()}
	}
	return info
}

// streamInfo sends a job's state at once and when it differs, until the job has ended.
func (a *api) streamInfo(w *reply, r *http.Request, id string) error {
	w.Header().Set("X-Accel-Buffering", "no") // for nginx
	group, ctx := errgroup.WithContext(r.Context())
	states := make(chan []byte)
	group.Go(func() error {
		defer close(states)
		return a.watchInfo(ctx, id, states)
	})
	group.Go(func() (err error) {
		out, ticks := w.as(typeEvents), time.Tick(keepAlive)
		for err == nil {
			select {
			case state, more := <-states:
				if !more {
					return nil
				}
				_, err = fmt.Fprintf(out, "data: %s\n\n", state)
			case <-ticks:
				_, err = io.WriteString(out, ": keep-alive\n\n")
			}
		}
		return err
	})
	return group.Wait()
}

func (a *api) watchInfo(ctx context.Context, id string, states chan<- []byte) error {
	var last []byte
	for v, err := range a.Jobs.Watch(ctx, id) {
		if err != nil {
			return err
		}
		state, err := json.Marshal(newJobInfo(v))
		if err != nil {
			return err
		}
		if !bytes.Equal(state, last) {
			select {
			case states <- state:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if last = state; !v.Job.Phase.Ended() {
			time.Sleep(eventPause)
		}
	}
	return nil
}
