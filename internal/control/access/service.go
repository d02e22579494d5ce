// Package access makes, checks and removes bearer tokens. A token is shown once,
// when it is made; the store has only a hash of its secret.
package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
)

const (
	// Prefix starts every token, which reads berth_ID_SECRET.
	Prefix = "berth_"

	maxName = 100
)

// ErrUnauthenticated is the answer to a token that is malformed, unknown or expired.
var ErrUnauthenticated = errors.New("the token is not valid")

// Service keeps the tokens. It must be the only one that changes them.
type Service struct {
	Ledger *ledger.Ledger
	Store  *store.Store
	Now    func() time.Time

	mu   sync.RWMutex     // guards seen, and is held while a token is read into it
	seen map[string]entry // by id
}

// An entry is a token that has been presented. Its life ends when it is removed.
type entry struct {
	token  model.Token
	life   context.Context
	remove context.CancelFunc
}

// A Request describes a token to be made.
type Request struct {
	Name string
	Role model.Role
	// Namespace, if empty, is the whole platform for an admin and the default
	// namespace for the others.
	Namespace string
	// Lifetime is zero for a token that does not expire.
	Lifetime time.Duration
}

func (r Request) check() error {
	isLabel, _ := regexp.MatchString(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`, r.Namespace)
	switch {
	case !slices.Contains([]model.Role{model.RoleViewer, model.RoleEditor, model.RoleAdmin}, r.Role):
		return fmt.Errorf("the role must be viewer, editor or admin, not %q", r.Role)
	case r.Namespace != "" && !isLabel:
		return fmt.Errorf("a namespace is up to 63 lower-case letters, digits and inner hyphens, not %q", r.Namespace)
	case len(r.Name) > maxName:
		return fmt.Errorf("a token's name has at most %d bytes", maxName)
	case r.Lifetime < 0:
		return fmt.Errorf("a token cannot expire in %s; give a duration such as 24h", r.Lifetime)
	}
	return nil
}

// Create stores a new token and returns its record and its text. A bad request
// gives model.ErrInvalid.
func (s *Service) Create(ctx context.Context, r Request) (model.Token, model.Secret, error) {
	if err := r.check(); err != nil {
		return model.Token{}, "", model.Refuse(model.ErrInvalid, err)
	}
	now, secret := s.Now(), rand.Text()
	// The secret is random and long, so a slow hash would add nothing.
	hash := sha256.Sum256([]byte(secret))
	token := model.Token{
		ID: model.NewID(now, mathrand.Uint64()), Name: r.Name, Hash: hash[:], Role: r.Role, Namespace: r.Namespace, CreatedAt: now,
	}
	if r.Namespace == "" && r.Role != model.RoleAdmin {
		token.Namespace = model.DefaultNamespace
	}
	if r.Lifetime > 0 {
		token.ExpiresAt = now.Add(r.Lifetime)
	}
	if err := s.commit(ctx, model.Changes{Tokens: []model.Token{token}}); err != nil {
		return model.Token{}, "", err
	}
	return token, model.Secret(Prefix + token.ID + "_" + secret), nil
}

// List returns all tokens, expired ones too, oldest first.
func (s *Service) List(ctx context.Context) ([]model.Token, error) {
	tokens, err := s.Store.Tokens(ctx)
	slices.SortStableFunc(tokens, func(a, b model.Token) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return tokens, err
}

// Remove deletes a token, given by its text, its id or the start of that, and
// returns the id. Once it has returned, Authenticate refuses the token.
func (s *Service) Remove(ctx context.Context, name string) (string, error) {
	id, err := s.resolve(ctx, name)
	if err != nil {
		return "", err
	}
	if err := s.commit(ctx, model.Changes{DeletedTokens: []string{id}}); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e, ok := s.seen[id]; ok {
		e.remove()
		delete(s.seen, id)
	}
	return id, nil
}

func (s *Service) resolve(ctx context.Context, name string) (string, error) {
	prefix, _, _ := strings.Cut(strings.TrimPrefix(name, Prefix), "_")
	tokens, err := s.Store.Tokens(ctx)
	if err != nil {
		return "", err
	}
	tokens = slices.DeleteFunc(tokens, func(t model.Token) bool { return prefix == "" || !strings.HasPrefix(t.ID, prefix) })
	switch len(tokens) {
	case 0: // not quoted, since it may be a mistyped secret
		return "", model.Refuse(model.ErrNotFound, errors.New("no token has that id; `berth token ls` lists them"))
	case 1:
		return tokens[0].ID, nil
	}
	return "", model.Refuse(model.ErrInvalid, fmt.Errorf("the ids of %d tokens start with %q; give more of it", len(tokens), prefix))
}

func (s *Service) commit(ctx context.Context, changes model.Changes) error {
	return s.Ledger.Commit(ctx, func(*ledger.State, time.Time) (model.Changes, error) { return changes, nil })
}

// Authenticate returns the record of a token, which is given without "Bearer ",
// or ErrUnauthenticated. It reads the store only for a token that it has not seen.
func (s *Service) Authenticate(ctx context.Context, bearer string) (model.Token, error) {
	rest, ours := strings.CutPrefix(bearer, Prefix)
	id, secret, whole := strings.Cut(rest, "_")
	if !ours || !whole {
		return model.Token{}, ErrUnauthenticated
	}
	e, err := s.entry(ctx, id)
	if err != nil {
		return model.Token{}, err
	}
	hash := sha256.Sum256([]byte(secret))
	expired := !e.token.ExpiresAt.IsZero() && !s.Now().Before(e.token.ExpiresAt)
	if subtle.ConstantTimeCompare(hash[:], e.token.Hash) != 1 || expired {
		return model.Token{}, ErrUnauthenticated
	}
	return e.token, nil
}

// While returns a context for a call that lasts. It ends, with the cause
// ErrUnauthenticated, when a token from Authenticate expires or is removed.
func (s *Service) While(ctx context.Context, token model.Token) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	e, err := s.entry(ctx, token.ID)
	if err != nil {
		cancel(err)
		return ctx, func() {}
	}
	life, release := e.life, func() {}
	if !token.ExpiresAt.IsZero() {
		life, release = context.WithTimeout(life, token.ExpiresAt.Sub(s.Now()))
	}
	stop := context.AfterFunc(life, func() { cancel(ErrUnauthenticated) })
	return ctx, func() {
		stop()
		release()
		cancel(nil)
	}
}

// entry gives ErrUnauthenticated for an unknown id.
func (s *Service) entry(ctx context.Context, id string) (entry, error) {
	s.mu.RLock()
	e, ok := s.seen[id]
	s.mu.RUnlock()
	if ok {
		return e, nil
	}
	// An id that is not there must not hold up the callers whose tokens are.
	if _, err := s.stored(ctx, id); err != nil {
		return entry{}, err
	}
	// Read again under the lock, or a removal in between would be undone here.
	s.mu.Lock()
	defer s.mu.Unlock()
	if e, ok := s.seen[id]; ok {
		return e, nil
	}
	token, err := s.stored(ctx, id)
	if err != nil {
		return entry{}, err
	}
	if s.seen == nil {
		s.seen = map[string]entry{}
	}
	life, remove := context.WithCancel(context.Background())
	s.seen[id] = entry{token, life, remove}
	return s.seen[id], nil
}

func (s *Service) stored(ctx context.Context, id string) (model.Token, error) {
	token, err := s.Store.Token(ctx, id)
	if errors.Is(err, model.ErrNotFound) {
		return token, ErrUnauthenticated
	}
	return token, err
}
