package access

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
)

// A TokenRequest describes a token for a principal, or one with a role of its own.
type TokenRequest struct {
	Terms
	Role model.Role
	// Namespace, if empty, is the whole platform for an admin and the default
	// namespace for the others. One that does not exist is made.
	Namespace string
}

// CreateToken returns a new token's record and its text. One that a namespace's admin
// makes expires no later than their own credential.
func (s *Service) CreateToken(ctx context.Context, by Caller, r TokenRequest) (Credential, model.Secret, error) {
	c, err := s.draft(by, model.CredentialToken, r.Terms)
	secret := rand.Text()
	if s.Authority != nil {
		secret += "_" + s.Authority.Pin()
	}
	c.Fingerprint = Fingerprint([]byte(secret))
	switch {
	case err != nil:
	case r.Principal == "":
		c, err = s.addLone(ctx, by, c, Binding{tokenPrincipal + c.ID, r.Role, r.Namespace})
	case r.Role != "" || r.Namespace != "":
		err = model.Refuse(model.ErrInvalid, errors.New("a principal's token has the principal's roles; give those with `berth role grant`"))
	default:
		c, err = s.add(ctx, by, c)
	}
	if err != nil {
		return Credential{}, "", err
	}
	return c, model.Secret(Prefix + c.ID + "_" + secret), nil
}

// addLone stores a token that is its own principal.
func (s *Service) addLone(ctx context.Context, by Caller, c Credential, b Binding) (Credential, error) {
	if b.Namespace == model.Platform && b.Role != model.RoleAdmin {
		b.Namespace = model.DefaultNamespace
	}
	if b.Namespace == model.Platform && !by.Platform() {
		return c, model.Refuse(model.ErrDenied, errors.New("only a platform admin may make another; add --namespace for the admin of a namespace"))
	}
	if err := b.check(by); err != nil {
		return c, err
	}
	if !by.Platform() && !by.ExpiresAt.IsZero() && (c.ExpiresAt.IsZero() || c.ExpiresAt.After(by.ExpiresAt)) {
		c.ExpiresAt = by.ExpiresAt
	}
	c.Principal = b.Principal
	c.Holder = model.Principal{Name: b.Principal, Kind: model.PrincipalToken, Roles: model.Roles{b.Namespace: b.Role}, CreatedAt: c.CreatedAt}
	return c, s.change(ctx, func(_ *directory, state *ledger.State, now time.Time) (changes model.Changes, err error) {
		if b.Namespace != model.Platform {
			changes, err = state.EnsureNamespace(b.Namespace, now)
		}
		changes.Principals, changes.Credentials = []model.Principal{c.Holder}, []model.PrincipalCredential{c.PrincipalCredential}
		return changes, err
	})
}
