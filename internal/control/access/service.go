package access

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
)

// STUB
type Service struct {
	Ledger *ledger.Ledger
	Store  *store.Store
	Now    func() time.Time
}

// ErrUnauthenticated is the answer to a token that is malformed, unknown or expired.
var ErrUnauthenticated = errors.New("the token is not valid")

// Authenticate is cheap enough to be called for every request.
func (s *Service) Authenticate(ctx context.Context, bearer string) (model.Token, error) {
	return model.Token{}, ErrUnauthenticated
}
