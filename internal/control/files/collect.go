package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"time"

	"github.com/berth/berth/internal/model"
)

const (
	// retention is how long an unclaimed tree is kept, so that the next run sends little.
	retention    = 24 * time.Hour
	collectEvery = time.Hour
)

// A JobFinder fails with model.ErrNotFound if there is no job with exactly this id.
type JobFinder func(ctx context.Context, id string) (model.Job, error)

// Run collects at once and then hourly, until the context ends.
func (s *Service) Run(ctx context.Context, find JobFinder, log *slog.Logger) error {
	for {
		if err := s.Collect(ctx, find, time.Now()); err != nil && ctx.Err() == nil {
			log.Warn("cannot collect old uploads", "error", err)
		}
		select {
		case <-time.After(collectEvery):
		case <-ctx.Done():
			return nil
		}
	}
}

// Collect removes the old trees that no job claims, and the packs that only those
// needed. It may be cut at any point.
func (s *Service) Collect(ctx context.Context, find JobFinder, now time.Time) error {
	namespaces, failures := os.ReadDir(s.uploads())
	for _, namespace := range namespaces {
		sp, err := s.space(namespace.Name())
		if err == nil {
			err = sp.collect(ctx, find, now.Add(-retention))
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("namespace %s: %w", namespace.Name(), err))
		}
	}
	return failures
}

func (sp *space) collect(ctx context.Context, find JobFinder, cutoff time.Time) error {
	sp.collecting.Lock()
	defer sp.collecting.Unlock()
	claimed, err := sp.claimedTrees(ctx, find, cutoff)
	if err != nil {
		return err
	}
	trees, err := os.ReadDir(sp.path(treesDir))
	if err != nil {
		return err
	}
	var live, expired []string
	for _, tree := range trees {
		if !claimed[tree.Name()] && olderThan(tree, cutoff) {
			expired = append(expired, tree.Name())
		} else {
			live = append(live, tree.Name())
		}
	}
	if len(expired) == 0 {
		return nil
	}
	// Packs go first, so that after a crash the trees are there to expire again.
	if err := sp.keepPacksOf(ctx, live); err != nil {
		return err
	}
	for _, digest := range expired {
		err = errors.Join(err, remove(sp.path(treesDir, digest)))
	}
	return err
}

func olderThan(file fs.DirEntry, cutoff time.Time) bool {
	info, err := file.Info()
	return err == nil && info.ModTime().Before(cutoff)
}

// claimedTrees also removes the claims of jobs that a crash kept from being admitted.
func (sp *space) claimedTrees(ctx context.Context, find JobFinder, cutoff time.Time) (map[string]bool, error) {
	claims, err := os.ReadDir(sp.path(claimsDir))
	if err != nil {
		return nil, err
	}
	claimed := map[string]bool{}
	for _, claim := range claims {
		if olderThan(claim, cutoff) {
			if _, err = find(ctx, claim.Name()); errors.Is(err, model.ErrNotFound) {
				err = remove(sp.path(claimsDir, claim.Name()))
			}
			if err != nil {
				return nil, err
			}
		}
		digests, err := sp.claimed(claim.Name())
		if err != nil {
			return nil, err
		}
		for _, digest := range digests {
			claimed[digest] = true
		}
	}
	return claimed, nil
}

// keepPacksOf removes the packs that none of these trees is read from.
func (sp *space) keepPacksOf(ctx context.Context, trees []string) error {
	needed := map[string]bool{}
	for _, digest := range trees {
		entries, err := readTree(sp.path(treesDir, digest))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		for _, e := range entries {
			if at, ok := sp.locate(contentOf(e)); ok {
				needed[at.pack] = true
			}
		}
	}
	sp.mu.Lock()
	maps.DeleteFunc(sp.contents, func(_ content, at location) bool { return !needed[at.pack] })
	sp.mu.Unlock()
	packs, err := os.ReadDir(sp.path(packsDir))
	for _, pack := range packs {
		if !needed[pack.Name()] {
			err = errors.Join(err, remove(sp.path(packsDir, pack.Name())))
		}
	}
	return err
}
