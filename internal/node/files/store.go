package files

import (
	"context"
	"errors"
	"io"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/driver"
)

// STUB
// Store implements link.Volumes.
type Store struct{}

func Open(dir string) (*Store, error) { return &Store{}, nil }

// Prepare is called for every container of the allocation, concurrently, and again after a crash or when the container has exited. scratch is a directory, perhaps not made yet, that is removed with the allocation.
func (s *Store) Prepare(ctx context.Context, session link.FileSession, a model.Allocation, scratch string, m model.Mount) (driver.Volume, error) {
	return driver.Volume{}, errors.New("stub")
}
func (s *Store) Release(allocation string) error { return nil }
func (s *Store) Holders() []string               { return nil }

// Archive writes a tar of the path relative inside dir, which running containers may be changing.
func Archive(w io.Writer, dir, relative string) error { return errors.New("stub") }
