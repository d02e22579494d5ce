package stock

import (
	"context"
	"math"
	"time"

	"github.com/berth/berth/internal/model"
)

const (
	// The wait after a failure doubles from firstRetry to lastRetry.
	firstRetry = 10 * time.Second
	lastRetry  = 10 * time.Minute

	never = time.Duration(math.MaxInt64)
)

// A task is work that is repeated: soon after a failure, and later after a success.
type task struct {
	state   model.StockState
	failure string
	due     time.Time
	retry   time.Duration
	cancel  context.CancelFunc // nil unless it runs
}

func newTask() task { return task{state: model.StockFetching} }

// again makes the task due at once. One that runs is left to finish.
func (t *task) again() {
	cancel := t.cancel
	*t = newTask()
	t.cancel = cancel
}

func (t *task) begin(ctx context.Context) context.Context {
	ctx, t.cancel = context.WithCancel(ctx)
	return ctx
}

func (t *task) stop() {
	if t.cancel != nil {
		t.cancel()
		t.cancel = nil
	}
}

// end records a result, and reports whether it is a failure unlike the one before.
func (t *task) end(err error, refresh time.Duration) (news bool) {
	t.stop()
	if err == nil {
		*t = task{state: model.StockReady, due: time.Now().Add(refresh)}
		return false
	}
	news = t.failure != err.Error()
	t.state, t.failure, t.retry = model.StockFailed, err.Error(), min(max(2*t.retry, firstRetry), lastRetry)
	t.due = time.Now().Add(t.retry)
	return news
}

// An alarm ends the wait of a loop.
type alarm chan struct{}

func newAlarm() alarm { return make(alarm, 1) }

func (a alarm) ring() {
	select {
	case a <- struct{}{}:
	default:
	}
}

// loop calls step until the context ends, and between calls waits as long as step says.
func (a alarm) loop(ctx context.Context, step func(context.Context) time.Duration) {
	for ctx.Err() == nil {
		wait := step(ctx)
		select {
		case <-ctx.Done():
		case <-a:
		case <-time.After(wait):
		}
	}
}
