// Package files keeps what users upload for their jobs, and the artifacts that
// jobs leave.
//
// An upload is a tree of names and the contents that it refers to. Contents are
// verified, stored once for a namespace and never shared beyond it. A tree that a
// job has claimed is whole and durable until the last such job is deleted, and is
// then collected. One that no job takes is collected a day after its upload.
package files

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

const uploadsDir, artifactsDir = "uploads", "artifacts"

// A Service has the blobs
//
//	uploads/NAMESPACE/trees/DIGEST       a tree
//	uploads/NAMESPACE/packs/NAME         contents
//	uploads/NAMESPACE/claims/DIGEST.JOB  empty: the job needs the tree
//	artifacts/ALLOCATION/TASK            a tar
type Service struct {
	blobs blob.Store
	// dropped wakes the collector.
	dropped chan struct{}
	// surveyed says that spaces has every namespace with uploads. It is the collector's.
	surveyed bool

	mu     sync.Mutex // guards spaces
	spaces map[string]*space
}

// New returns the service for a store, in which no other may write from now on.
func New(blobs blob.Store) *Service {
	return &Service{blobs: blobs, dropped: make(chan struct{}, 1), spaces: map[string]*space{}}
}

// space loads a namespace's uploads when they are first needed.
func (s *Service) space(ctx context.Context, namespace string) (*space, error) {
	if namespace == "" || strings.ContainsAny(namespace, "/.") {
		return nil, model.Refuse(model.ErrInvalid, fmt.Errorf("%q is not the name of a namespace", namespace))
	}
	sp := s.spaceOf(namespace)
	if err := sp.load(ctx); err != nil {
		return nil, fmt.Errorf("open the uploads of namespace %s: %w", namespace, err)
	}
	return sp, nil
}

func (s *Service) spaceOf(namespace string) *space {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spaces[namespace] == nil {
		s.spaces[namespace] = &space{blobs: s.blobs, dir: uploadsDir + "/" + namespace, wake: s.wake}
	}
	return s.spaces[namespace]
}

// Claim checks the mounts of a job that is about to be admitted, and keeps its
// trees until Drop. It fails with model.ErrInvalid for a faulty mount, and with
// model.ErrConflict for a tree that is not wholly here.
func (s *Service) Claim(ctx context.Context, job model.Job, mounts []model.Mount) error {
	var trees []string
	for _, m := range mounts {
		switch m.Kind {
		case model.MountCopy:
			trees = append(trees, m.Source)
		case model.MountVolume:
			if err := model.CheckVolumeName(m.Source); err != nil {
				return err
			}
		}
	}
	if len(trees) == 0 {
		return nil
	}
	sp, err := s.space(ctx, job.Namespace)
	if err != nil {
		return err
	}
	sp.collecting.RLock()
	defer sp.collecting.RUnlock()
	for _, digest := range trees {
		entries, err := sp.useTree(ctx, digest)
		if err != nil {
			return err
		}
		if missing := sp.missing(entries); len(missing) > 0 {
			return model.Refuse(model.ErrConflict, fmt.Errorf("the content of %q has not been uploaded; send the files again", entries[missing[0]].Name))
		}
	}
	return sp.claim(ctx, job.ID, trees)
}

// Unclaim is for a job that was refused after all. Its trees stay for the next try.
func (s *Service) Unclaim(ctx context.Context, job model.Job) error {
	ctx = context.WithoutCancel(ctx) // the refusal may be that the caller has gone
	sp, err := s.space(ctx, job.Namespace)
	if err != nil {
		return err
	}
	return sp.unclaim(ctx, job.ID)
}

// Drop removes a job's artifacts, and has the trees collected that no other job
// claims or is about to. It may be repeated.
func (s *Service) Drop(ctx context.Context, job model.Job) error {
	for _, allocation := range job.Allocations {
		if err := s.blobs.DeleteAll(ctx, artifactsDir+"/"+allocation); err != nil {
			return err
		}
	}
	sp, err := s.space(ctx, job.Namespace)
	if err != nil {
		return err
	}
	trees := sp.claimed(job.ID)
	if len(trees) == 0 {
		return nil
	}
	sp.expire(trees)
	defer s.wake()
	return sp.unclaim(ctx, job.ID)
}

func (s *Service) wake() {
	select {
	case s.dropped <- struct{}{}:
	default:
	}
}

func artifactKey(allocation string, task int) string {
	return fmt.Sprintf("%s/%s/%d", artifactsDir, allocation, task)
}
