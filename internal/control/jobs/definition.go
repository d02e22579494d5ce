package jobs

import (
	"context"
	"errors"
)

// STUB
// Definition returns a job's definition as JSON, with its credentials redacted.
func (s *Service) Definition(ctx context.Context, id string) ([]byte, error) {
	return nil, errors.New("stub")
}
