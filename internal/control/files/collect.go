package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/berth/berth/internal/model"
)

const (
	// retention is how long a tree waits for a job, and a cut upload for its rest.
	retention    = 24 * time.Hour
	collectEvery = time.Hour
)

// A JobFinder fails with model.ErrNotFound if there is no job with exactly this id.
type JobFinder func(ctx context.Context, id string) (model.Job, error)

// Run collects at once, after a Drop and hourly, until the context ends.
func (s *Service) Run(ctx context.Context, find JobFinder, log *slog.Logger) error {
	for {
		if err := s.Collect(ctx, find, time.Now()); err != nil && ctx.Err() == nil {
			log.Warn("cannot collect old uploads", "error", err)
		}
		select {
		case <-time.After(collectEvery):
		case <-s.dropped:
		case <-ctx.Done():
			return nil
		}
	}
}

// Collect removes the old trees that no job claims, and the contents that only
// those needed. It may be cut at any point, and must not run twice at once.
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
	// Most of the reading is done here, while uploads and claims can go on.
	m := marks{trees: map[string]bool{}, contents: map[content]bool{}}
	if expired, err := sp.mark(ctx, m, find, cutoff); err != nil || len(expired) == 0 {
		return err
	}
	sparse, err := sp.sweep(ctx, m, find, cutoff)
	for pack, contents := range sparse {
		err = errors.Join(err, sp.repack(pack, contents))
	}
	return err
}

// marks has the trees that stay, and their contents.
type marks struct {
	trees    map[string]bool
	contents map[content]bool
}

// mark adds to m and returns the other trees. It does nothing if there are none.
func (sp *space) mark(ctx context.Context, m marks, find JobFinder, cutoff time.Time) (expired []string, err error) {
	claimed, err := sp.claimedTrees(ctx, find, cutoff)
	if err != nil {
		return nil, err
	}
	trees, err := os.ReadDir(sp.path(treesDir))
	var live []string
	for _, tree := range trees {
		if digest := tree.Name(); !claimed[digest] && olderThan(tree, cutoff) {
			expired = append(expired, digest)
		} else if !m.trees[digest] {
			live = append(live, digest)
		}
	}
	if err != nil || len(expired) == 0 {
		return nil, err
	}
	for _, digest := range live {
		entries, err := readTree(sp.path(treesDir, digest))
		if errors.Is(err, errDamaged) {
			continue // no job can use it until it is sent again
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		m.trees[digest] = true
		for _, e := range entries {
			m.contents[contentOf(e)] = true
		}
	}
	return expired, nil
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
		digests, err := readClaim(sp.path(claimsDir, claim.Name()))
		if err != nil {
			return nil, err
		}
		for _, digest := range digests {
			claimed[digest] = true
		}
	}
	return claimed, nil
}

// sweep removes the expired trees and the packs that are not needed. It returns
// what is needed of those that are mostly waste.
func (sp *space) sweep(ctx context.Context, m marks, find JobFinder, cutoff time.Time) (sparse map[string][]content, err error) {
	sp.collecting.Lock()
	defer sp.collecting.Unlock()
	expired, err := sp.mark(ctx, m, find, cutoff)
	if err != nil || len(expired) == 0 {
		return nil, err
	}
	// One that has expired since it was marked is left to the next round, with its contents.
	expired = slices.DeleteFunc(expired, func(digest string) bool { return m.trees[digest] })
	needed, sizes := map[string][]content{}, map[string]int64{}
	sp.mu.Lock()
	maps.DeleteFunc(sp.contents, func(c content, _ location) bool { return !m.contents[c] })
	for c, at := range sp.contents {
		needed[at.pack] = append(needed[at.pack], c)
		sizes[at.pack] += c.Size + indexEntrySize
	}
	for _, digest := range expired {
		delete(sp.expected, digest)
	}
	sp.mu.Unlock()

	// Packs go first, so that after a crash the trees are there to expire again.
	packs, err := os.ReadDir(sp.path(packsDir))
	sparse = map[string][]content{}
	for _, pack := range packs {
		if name := pack.Name(); needed[name] == nil {
			err = errors.Join(err, remove(sp.path(packsDir, name)))
		} else if info, err := pack.Info(); err == nil && info.Size() > 2*sizes[name] {
			sparse[name] = needed[name]
		}
	}
	if err != nil {
		return nil, err
	}
	for _, digest := range expired {
		err = errors.Join(err, remove(sp.path(treesDir, digest)))
	}
	return sparse, err
}

// repack moves contents to a new pack, and removes the one that they were in.
func (sp *space) repack(pack string, contents []content) error {
	w, err := newPackWriter(sp.tmp)
	if err != nil {
		return err
	}
	defer discard(w.file)
	r := packReader{space: sp}
	defer r.close()
	for _, c := range contents {
		if err := r.read(c, func(data io.Reader) error { return w.add(c, data) }); err != nil {
			return err
		}
	}
	if err := w.finish(); err != nil {
		return err
	}
	if err := sp.adopt(w); err != nil {
		return err
	}
	return remove(sp.path(packsDir, pack))
}
