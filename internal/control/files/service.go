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
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

// A Service has a directory with
//
//	uploads/NAMESPACE/trees/DIGEST  a tree, last used at the file's time
//	uploads/NAMESPACE/packs/NAME    contents
//	uploads/NAMESPACE/claims/JOB    the digests of a job's trees
//	artifacts/ALLOCATION/TASK       a tar
//	tmp/                            uploads under way
type Service struct {
	dir       string
	artifacts blob.Dir
	// dropped wakes the collector.
	dropped chan struct{}

	mu     sync.Mutex // guards spaces
	spaces map[string]*space
}

// Open returns the service for a directory, and clears the uploads that a crash cut.
func Open(dir string) (*Service, error) {
	s := &Service{dir: dir, artifacts: blob.Dir(filepath.Join(dir, "artifacts")), dropped: make(chan struct{}, 1), spaces: map[string]*space{}}
	if err := os.RemoveAll(s.tmp()); err != nil {
		return nil, err
	}
	return s, errors.Join(makeDir(s.tmp()), makeDir(s.uploads()), makeDir(string(s.artifacts)))
}

func (s *Service) tmp() string     { return filepath.Join(s.dir, "tmp") }
func (s *Service) uploads() string { return filepath.Join(s.dir, "uploads") }

// space loads a namespace's uploads when they are first needed.
func (s *Service) space(namespace string) (*space, error) {
	if !filepath.IsLocal(namespace) || strings.ContainsAny(namespace, "/.") {
		return nil, model.Refuse(model.ErrInvalid, fmt.Errorf("%q is not the name of a namespace", namespace))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spaces[namespace] == nil {
		sp, err := openSpace(filepath.Join(s.uploads(), namespace), s.tmp())
		if err != nil {
			return nil, fmt.Errorf("open the uploads of namespace %s: %w", namespace, err)
		}
		s.spaces[namespace] = sp
	}
	return s.spaces[namespace], nil
}

// Claim checks the mounts of a job that is about to be admitted, and keeps its
// trees until Drop. It fails with model.ErrInvalid for a faulty mount, and with
// model.ErrConflict for a tree that is not wholly here.
func (s *Service) Claim(_ context.Context, job model.Job, mounts []model.Mount) error {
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
	sp, err := s.space(job.Namespace)
	if err != nil {
		return err
	}
	sp.collecting.RLock()
	defer sp.collecting.RUnlock()
	for _, digest := range trees {
		entries, err := sp.useTree(digest)
		if err != nil {
			return err
		}
		if missing := sp.missing(entries); len(missing) > 0 {
			return model.Refuse(model.ErrConflict, fmt.Errorf("the content of %q has not been uploaded; send the files again", entries[missing[0]].Name))
		}
	}
	err = blob.WriteFile(sp.path(claimsDir, job.ID), func(w io.Writer) error {
		_, err := io.WriteString(w, strings.Join(trees, "\n"))
		return err
	})
	if err == nil {
		sp.expect(-1, trees...)
	}
	return err
}

// Unclaim is for a job that was refused after all. Its trees stay for the next try.
func (s *Service) Unclaim(job model.Job) error { return remove(s.claimPath(job)) }

func (s *Service) claimPath(job model.Job) string {
	return filepath.Join(s.uploads(), job.Namespace, claimsDir, job.ID)
}

// Drop removes a job's artifacts, and has the trees collected that no other job
// claims or is about to. It may be repeated.
func (s *Service) Drop(job model.Job) error {
	for _, allocation := range job.Allocations {
		if err := s.artifacts.Delete(allocation); err != nil {
			return err
		}
	}
	trees, err := readClaim(s.claimPath(job))
	if err != nil || len(trees) == 0 {
		return err
	}
	sp, err := s.space(job.Namespace)
	if err != nil {
		return err
	}
	if err := errors.Join(sp.expire(trees), s.Unclaim(job)); err != nil {
		return err
	}
	select {
	case s.dropped <- struct{}{}:
	default:
	}
	return nil
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// makeDir is a durable os.MkdirAll.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// publish closes a temporary file and gives it its name, durably.
func publish(f *os.File, path string) error {
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// discard removes a temporary file, unless it has been published.
func discard(f *os.File) {
	_ = f.Close()
	_ = os.Remove(f.Name())
}
