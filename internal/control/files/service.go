package files

import (
	"context"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// STUB
type Service struct{}

func Open(dir string) (*Service, error) { return &Service{}, nil }

// Claim checks the mounts of a job that is about to be admitted, and keeps its trees until Drop.
func (s *Service) Claim(ctx context.Context, job model.Job, mounts []model.Mount) error { return nil }

// Drop removes a job's artifacts and its claims. It may be repeated.
func (s *Service) Drop(job model.Job) error { return nil }

// Session serves one node. own returns an allocation if it is that node's.
func (s *Service) Session(own func(id string) (model.Allocation, error)) link.FileSession { return nil }
