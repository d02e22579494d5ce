package jobs

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
)

// errandRetry is the pause before an errand whose commit failed is run again.
const errandRetry = 5 * time.Second

// Errands does for jobs what takes time or I/O, and so cannot be a decision: it
// ends waits that have lasted too long, and carries out logistics. An errand
// belongs to a job's stay in one phase, and begins anew after a restart.
type Errands struct {
	Jobs    *Service
	Courier *Courier
	Log     *slog.Logger
}

type errand struct {
	job    model.Job
	cancel context.CancelFunc
}

// Run returns when the context has ended.
func (e *Errands) Run(ctx context.Context) error {
	var (
		mu      sync.Mutex // guards errands
		errands = map[string]errand{}
		running sync.WaitGroup
	)
	see := func(job model.Job) {
		mu.Lock()
		defer mu.Unlock()
		if old, ok := errands[job.ID]; ok && old.job.Phase == job.Phase && old.job.Since.Equal(job.Since) {
			return
		} else if ok {
			old.cancel()
			delete(errands, job.ID)
		}
		tasks := e.errandsOf(job)
		if len(tasks) == 0 {
			return
		}
		ctx, cancel := context.WithCancel(ctx)
		errands[job.ID] = errand{job, cancel}
		for _, task := range tasks {
			running.Go(func() { e.persist(ctx, job, task) })
		}
	}
	defer running.Wait()
	defer e.Jobs.Ledger.WatchJobs(see)()
	err := e.Jobs.Ledger.View(ctx, func(s *ledger.State) {
		for _, job := range s.Jobs {
			see(job)
		}
	})
	if err != nil && ctx.Err() == nil {
		e.Log.Error("cannot list the jobs that wait", "error", err)
	}
	<-ctx.Done()
	return nil
}

func (e *Errands) errandsOf(job model.Job) (tasks []func(context.Context, model.Job) error) {
	if job.QueueTimeout > 0 && !job.Held() && (job.Phase == model.JobQueued || job.Phase == model.JobAwaiting) {
		tasks = append(tasks, e.limitWait)
	}
	switch {
	case job.Phase == model.JobAwaiting && job.Send == model.TransferCall:
		tasks = append(tasks, e.fetchDefinition)
	case job.Phase == model.JobDelivering && job.Receive == model.TransferCall:
		tasks = append(tasks, e.postResult)
	case job.Phase == model.JobDelivering:
		tasks = append(tasks, e.limitCollection)
	}
	return tasks
}

func (e *Errands) persist(ctx context.Context, job model.Job, task func(context.Context, model.Job) error) {
	for {
		err := task(ctx, job)
		if err == nil || ctx.Err() != nil {
			return
		}
		e.Log.Warn("cannot advance a job", "job", job.ID, "error", err)
		if sleep(ctx, errandRetry) != nil {
			return
		}
	}
}

func (e *Errands) limitWait(ctx context.Context, job model.Job) error {
	if err := sleep(ctx, job.Since.Add(job.QueueTimeout).Sub(e.Jobs.Now())); err != nil {
		return err
	}
	return e.Jobs.Ledger.Commit(ctx, expire(job))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
