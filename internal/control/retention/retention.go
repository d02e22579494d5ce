// Package retention removes finished work once it is old, and the blobs that no job owns.
//
// It keeps no state. Blobs go before the records that lead to them, so whatever a crash
// cuts short is found again.
package retention

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

const (
	// The batches bound how long one commit holds up the others.
	jobBatch, refusalBatch = 100, 1000
	// firstRound leaves the machine to whoever has just started the server.
	firstRound = time.Minute
)

// A Policy says how long finished work is kept, by namespace. The entry "" is for all
// others, and zero is for ever.
type Policy map[string]time.Duration

// Of returns a namespace's retention.
func (p Policy) Of(namespace string) time.Duration {
	if keep, named := p[namespace]; named {
		return keep
	}
	return p[""]
}

// period is a tenth of the shortest retention, within bounds.
func (p Policy) period() time.Duration {
	period := time.Hour
	for _, keep := range p {
		if keep > 0 {
			period = min(period, keep/10)
		}
	}
	return max(period, time.Second)
}

// A Keeper applies a Policy.
type Keeper struct {
	Policy Policy
	Ledger *ledger.Ledger
	Store  *store.Store
	Blobs  blob.Store
	Jobs   *jobs.Service
	Now    func() time.Time
	Log    *slog.Logger
}

// Run works in rounds until the context ends. Orphans come only of crashes and restores,
// so it looks for them once.
func (k *Keeper) Run(ctx context.Context) error {
	swept := false
	for pause := min(firstRound, k.Policy.period()); ; pause = k.Policy.period() {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		err := k.Expire(ctx)
		if !swept {
			failure := k.DeleteOrphans(ctx)
			swept, err = failure == nil, errors.Join(err, failure)
		}
		if err != nil && ctx.Err() == nil {
			k.Log.Warn("cannot remove old work", "error", err)
		}
	}
}

// Expire removes all that is past its retention. With nothing to remove, it makes two
// indexed reads for each namespace.
func (k *Keeper) Expire(ctx context.Context) error {
	namespaces := []string{model.DefaultNamespace}
	err := k.Ledger.View(ctx, func(s *ledger.State) { namespaces = slices.AppendSeq(namespaces, maps.Keys(s.Namespaces)) })
	if err != nil {
		return err
	}
	for named := range k.Policy {
		if named != "" && !slices.Contains(namespaces, named) {
			k.Log.Warn("the retention setting names a namespace that does not exist; see `berth namespace ls`", "namespace", named)
		}
	}
	slices.Sort(namespaces)
	for _, namespace := range slices.Compact(namespaces) {
		if keep := k.Policy.Of(namespace); keep > 0 {
			cutoff := k.Now().Add(-keep)
			err = errors.Join(err, k.expireJobs(ctx, namespace, cutoff), k.expireRefusals(ctx, namespace, cutoff))
		}
	}
	return err
}

func (k *Keeper) expireJobs(ctx context.Context, namespace string, cutoff time.Time) error {
	expiry := k.Jobs.NewExpiry(cutoff)
	// What ended before the cutoff was also made before it.
	for after := (store.JobCursor{Created: cutoff.UnixNano(), ID: model.NewID(cutoff, 0)}); ; {
		page, err := k.Store.Jobs(ctx, store.JobFilter{Namespace: namespace}, after, jobBatch)
		if err != nil || len(page) == 0 {
			return err
		}
		last := page[len(page)-1]
		after = store.JobCursor{Created: last.CreatedAt.UnixNano(), ID: last.ID}
		removed, err := expiry.Apply(ctx, page)
		if err != nil {
			return err
		}
		if removed > 0 {
			k.Log.Info("removed old jobs", "namespace", namespace, "jobs", removed)
		}
	}
}

func (k *Keeper) expireRefusals(ctx context.Context, namespace string, cutoff time.Time) error {
	for {
		trim, found, err := k.Store.OldRefusals(ctx, namespace, cutoff, refusalBatch)
		if err != nil || !found {
			return err
		}
		err = k.Ledger.Commit(ctx, func(*ledger.State, time.Time) (model.Changes, error) {
			return model.Changes{RefusalTrims: []model.RefusalTrim{trim}}, nil
		})
		if err != nil {
			return err
		}
	}
}

// DeleteOrphans deletes the logs and artifacts of allocations that the database lacks. An
// allocation is committed before it has any. Uploads and images have collectors of their own.
func (k *Keeper) DeleteOrphans(ctx context.Context) error {
	var orphans []string
	for _, kind := range []string{"logs", "artifacts"} {
		previous := ""
		for info, err := range k.Blobs.List(ctx, kind) {
			if err != nil {
				return err
			}
			allocation := strings.Split(info.Key, "/")[1]
			if allocation == previous {
				continue
			}
			previous = allocation
			if _, err := k.Store.Allocation(ctx, allocation); errors.Is(err, model.ErrNotFound) {
				orphans = append(orphans, kind+"/"+allocation)
			} else if err != nil {
				return err
			}
		}
	}
	for _, dir := range orphans {
		if err := k.Blobs.DeleteAll(ctx, dir); err != nil {
			return err
		}
	}
	return nil
}
