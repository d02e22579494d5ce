package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"strings"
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
func (s *Service) Collect(ctx context.Context, find JobFinder, now time.Time) (failures error) {
	if !s.surveyed {
		for info, err := range s.blobs.List(ctx, uploadsDir) {
			if err != nil {
				return err
			}
			s.spaceOf(strings.Split(info.Key, "/")[1])
		}
		s.surveyed = true
	}
	s.mu.Lock()
	spaces := maps.Clone(s.spaces)
	s.mu.Unlock()
	for namespace, sp := range spaces {
		if err := sp.collect(ctx, find, now.Add(-retention)); err != nil {
			failures = errors.Join(failures, fmt.Errorf("namespace %s: %w", namespace, err))
		}
	}
	return failures
}

func (sp *space) collect(ctx context.Context, find JobFinder, cutoff time.Time) error {
	if err := sp.load(ctx); err != nil {
		return err
	}
	if err := sp.checkClaims(ctx, find, cutoff); err != nil {
		return err
	}
	// Most of the reading is done here, while uploads and claims can go on.
	m := marks{trees: map[string]bool{}, contents: map[content]bool{}}
	expired, err := sp.mark(ctx, m, cutoff)
	if len(expired) > 0 {
		var sparse map[string][]content
		sparse, err = sp.sweep(ctx, m, cutoff)
		for pack, contents := range sparse {
			err = errors.Join(err, sp.repack(ctx, pack, contents))
		}
	}
	return errors.Join(err, sp.deleteLitter(ctx))
}

// checkClaims removes the claims of jobs that a crash kept from being admitted.
func (sp *space) checkClaims(ctx context.Context, find JobFinder, cutoff time.Time) error {
	var doubtful []string
	sp.mu.Lock()
	for job, c := range sp.claims {
		if !c.admitted && c.at.Before(cutoff) {
			doubtful = append(doubtful, job)
		}
	}
	sp.mu.Unlock()
	for _, job := range doubtful {
		_, err := find(ctx, job)
		if errors.Is(err, model.ErrNotFound) {
			err = sp.unclaim(ctx, job)
		}
		if err != nil {
			return err
		}
		sp.mu.Lock()
		if c, stays := sp.claims[job]; stays {
			c.admitted = true
			sp.claims[job] = c
		}
		sp.mu.Unlock()
	}
	return nil
}

// marks has the trees that stay, and their contents.
type marks struct {
	trees    map[string]bool
	contents map[content]bool
}

// mark adds to m and returns the other trees. It does nothing if there are none.
func (sp *space) mark(ctx context.Context, m marks, cutoff time.Time) (expired []string, err error) {
	expired, live := sp.sortTrees(cutoff)
	if len(expired) == 0 {
		return nil, nil
	}
	for _, digest := range live {
		if m.trees[digest] {
			continue
		}
		entries, err := sp.readTree(ctx, digest)
		if errors.Is(err, errDamaged) || errors.Is(err, fs.ErrNotExist) {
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

func (sp *space) sortTrees(cutoff time.Time) (expired, live []string) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	claimed := map[string]bool{}
	for _, c := range sp.claims {
		for _, digest := range c.trees {
			claimed[digest] = true
		}
	}
	for digest, used := range sp.trees {
		if !claimed[digest] && used.Before(cutoff) {
			expired = append(expired, digest)
		} else {
			live = append(live, digest)
		}
	}
	return expired, live
}

// sweep removes the expired trees and the packs that are not needed. It returns
// what is needed of those that are mostly waste.
func (sp *space) sweep(ctx context.Context, m marks, cutoff time.Time) (sparse map[string][]content, err error) {
	sp.collecting.Lock()
	defer sp.collecting.Unlock()
	expired, err := sp.mark(ctx, m, cutoff)
	if err != nil || len(expired) == 0 {
		return nil, err
	}
	// One that has expired since it was marked is left to the next round, with its contents.
	expired = slices.DeleteFunc(expired, func(digest string) bool { return m.trees[digest] })
	sparse = sp.keepOnly(m.contents)
	// Packs go first, so that after a crash the trees are there to expire again.
	if err := sp.deleteLitter(ctx); err != nil {
		return nil, err
	}
	for _, digest := range expired {
		if err := sp.blobs.Delete(ctx, sp.key(treesDir, digest)); err != nil {
			return nil, err
		}
		sp.mu.Lock()
		delete(sp.trees, digest)
		delete(sp.expected, digest)
		sp.mu.Unlock()
	}
	return sparse, nil
}

// keepOnly forgets all other contents, and returns the rest of the packs that this leaves sparse.
func (sp *space) keepOnly(contents map[content]bool) (sparse map[string][]content) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	maps.DeleteFunc(sp.contents, func(c content, _ location) bool { return !contents[c] })
	sp.littered = true
	sparse, sizes := map[string][]content{}, map[string]int64{}
	for c, at := range sp.contents {
		sparse[at.pack] = append(sparse[at.pack], c)
		sizes[at.pack] += c.Size + indexEntrySize
	}
	maps.DeleteFunc(sparse, func(pack string, _ []content) bool { return sp.packs[pack] <= 2*sizes[pack] })
	for _, kept := range sparse {
		slices.SortFunc(kept, func(a, b content) int { return cmp.Compare(sp.contents[a].offset, sp.contents[b].offset) })
	}
	return sparse
}

// deleteLitter deletes the packs to which no content leads, but for those being read.
func (sp *space) deleteLitter(ctx context.Context) error {
	for _, pack := range sp.litter() {
		err := sp.blobs.Delete(ctx, sp.key(packsDir, pack))
		sp.mu.Lock()
		if err == nil {
			delete(sp.packs, pack)
		} else {
			sp.littered = true
		}
		sp.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (sp *space) litter() (packs []string) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if !sp.littered {
		return nil
	}
	unused := maps.Clone(sp.packs)
	for _, at := range sp.contents {
		delete(unused, at.pack)
	}
	packs = slices.DeleteFunc(slices.Collect(maps.Keys(unused)), func(pack string) bool { return sp.readers[pack] > 0 })
	sp.littered = len(packs) < len(unused)
	return packs
}

// repack moves contents out of a pack into a new one.
func (sp *space) repack(ctx context.Context, pack string, contents []content) error {
	r := packReader{space: sp}
	defer r.close()
	name, moved, err := sp.writePack(ctx, func(w *packWriter) error {
		for _, c := range contents {
			if err := r.read(ctx, c, func(data io.Reader) error { return w.add(c, data) }); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		sp.index(name, moved)
		sp.abandon(pack)
	}
	return err
}
