package nodes

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/audit"
	"github.com/berth/berth/internal/control/authority"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

const (
	defaultTokenLife = time.Hour
	// invitee stands in the audit trail for whoever holds a join token. No principal can have that name.
	invitee = "(join token)"
)

// NotListening is what a server that nodes cannot reach says.
const NotListening = "the server does not listen for nodes; stop it with `berth server stop` " +
	"and start it as `berth server --listen :8443`, or put \"listen: :8443\" in its settings.yaml"

// A Registrar invites machines and makes them nodes. It implements link.Registrar.
type Registrar struct {
	Ledger    *ledger.Ledger
	Authority *authority.Authority
	Audit     *audit.Trail
	// Addresses are where nodes reach the servers. There are none without a listener.
	Addresses       link.Addresses
	CertificateLife time.Duration
}

// Terms bound a join token. Zero means one use, within an hour, for any pool.
type Terms struct {
	Uses     int
	Lifetime time.Duration
	Pool     string
}

// Invite stores a join token, and returns its record and its text.
func (r *Registrar) Invite(ctx context.Context, terms Terms) (token model.JoinToken, text model.Secret, err error) {
	switch {
	case len(r.Addresses.Now()) == 0:
		return token, "", model.Refuse(model.ErrConflict, errors.New(NotListening))
	case terms.Uses < 0 || terms.Lifetime < 0:
		return token, "", model.Refuse(model.ErrInvalid, errors.New("a join token's uses and lifetime must be above zero"))
	case terms.Pool != "":
		if err := model.CheckName("pool", terms.Pool); err != nil {
			return token, "", err
		}
	}
	secret := rand.Text()
	hash := sha256.Sum256([]byte(secret))
	err = r.Ledger.Commit(ctx, func(s *ledger.State, now time.Time) (model.Changes, error) {
		token = model.JoinToken{
			ID: model.NewID(now, mathrand.Uint64()), Hash: hash[:], Pool: terms.Pool, UsesLeft: cmp.Or(terms.Uses, 1),
			CreatedAt: now, ExpiresAt: now.Add(cmp.Or(terms.Lifetime, defaultTokenLife)),
		}
		changes := model.Changes{JoinTokens: []model.JoinToken{token}}
		for id, old := range s.JoinTokens {
			if !now.Before(old.ExpiresAt) {
				changes.DeletedJoinTokens = append(changes.DeletedJoinTokens, id)
			}
		}
		return changes, nil
	})
	invitation := link.Invitation{Secret: model.Secret(token.ID + "." + secret), Authority: r.Authority.Fingerprint(), Addresses: r.Addresses.Now()}
	return token, invitation.Token(), err
}

// Tokens returns the join tokens that can still be used, oldest first.
func (r *Registrar) Tokens(ctx context.Context) (tokens []model.JoinToken, err error) {
	err = r.Ledger.Commit(ctx, func(s *ledger.State, now time.Time) (model.Changes, error) {
		tokens = slices.DeleteFunc(slices.Collect(maps.Values(s.JoinTokens)), func(t model.JoinToken) bool {
			return t.UsesLeft == 0 || !now.Before(t.ExpiresAt)
		})
		return model.Changes{}, nil
	})
	slices.SortFunc(tokens, func(a, b model.JoinToken) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return tokens, err
}

// RemoveToken withdraws a join token, given by its text, its id or the start of
// that, and returns the id. The nodes that joined with it stay.
func (r *Registrar) RemoveToken(ctx context.Context, name string) (id string, err error) {
	if invitation, err := link.ParseInvitation(model.Secret(name)); err == nil {
		name, _, _ = strings.Cut(string(invitation.Secret), ".")
	}
	err = r.Ledger.Commit(ctx, func(s *ledger.State, _ time.Time) (model.Changes, error) {
		ids := slices.DeleteFunc(slices.Collect(maps.Keys(s.JoinTokens)), func(id string) bool { return name == "" || !strings.HasPrefix(id, name) })
		switch len(ids) {
		case 0: // not quoted, since it may be a mistyped secret
			return model.Changes{}, model.Refuse(model.ErrNotFound, errors.New("no join token has that id; `berth node token ls` lists them"))
		case 1:
			id = ids[0]
			return model.Changes{DeletedJoinTokens: ids}, nil
		}
		return model.Changes{}, model.Refuse(model.ErrInvalid, fmt.Errorf("the ids of %d join tokens start with %q; give more of it", len(ids), name))
	})
	return id, err
}

// Join implements link.Registrar.
func (r *Registrar) Join(ctx context.Context, request link.JoinRequest) ([]byte, error) {
	err := cmp.Or(model.CheckName("node", request.Name), model.CheckName("pool", cmp.Or(request.Pool, model.DefaultPool)), model.CheckLabels(request.Labels))
	if err != nil {
		return nil, err
	}
	// Signing comes first so that a faulty key uses up no token.
	certificate, err := r.Authority.NodeCertificate(request.Name, request.Key, r.CertificateLife)
	if err != nil {
		return nil, model.Refuse(model.ErrInvalid, err)
	}
	record := audit.Record(access.Caller{}, request.From, "JoinNode", model.Platform)
	audited, entry := r.Audit.Begin(ctx, record, true)
	err = r.Ledger.Commit(audited, func(s *ledger.State, now time.Time) (model.Changes, error) {
		changes, err := enrol(request)(s, now)
		if err == nil {
			id, _, _ := strings.Cut(string(request.Secret), ".")
			entry.Describe(func(r *model.AuditRecord) { r.Principal, r.Credential, r.Subject = invitee, id, request.Name })
		}
		return changes, err
	})
	if errors.Is(err, model.ErrConflict) { // the machine is a stranger still, and its records are bounded as theirs
		entry.End(model.Refuse(access.ErrUnauthenticated, err))
	} else {
		entry.End(err)
	}
	if err != nil {
		return nil, err
	}
	return certificate, nil
}

// enrol decides to make a machine a node. One that is a node already uses up nothing.
func enrol(request link.JoinRequest) ledger.Decision {
	id, secret, _ := strings.Cut(string(request.Secret), ".")
	hash, key := sha256.Sum256([]byte(secret)), link.Fingerprint(request.Key)
	refuse := func(cause error) (model.Changes, error) {
		return model.Changes{}, model.Refuse(model.ErrConflict, cause)
	}
	return func(s *ledger.State, now time.Time) (model.Changes, error) {
		const remedy = "; `berth node token` on the server prints a new one"
		token := s.JoinTokens[id]
		node, taken := s.Nodes[request.Name]
		switch {
		case subtle.ConstantTimeCompare(hash[:], token.Hash) != 1 || !now.Before(token.ExpiresAt):
			return refuse(errors.New("the join token has expired or been withdrawn" + remedy))
		case token.UsesLeft == 0 && (node.Key != key || !granted(request, node)):
			return refuse(errors.New("the join token has been used up" + remedy))
		case token.Pool != "" && cmp.Or(request.Pool, token.Pool) != token.Pool:
			return refuse(fmt.Errorf("the join token is for the pool %s, not %s", token.Pool, request.Pool))
		case request.Name == model.LocalNode:
			return refuse(fmt.Errorf("%s is the name of the server's own node; choose another with --name", request.Name))
		case taken && node.Key != key:
			return refuse(fmt.Errorf("another machine is node %s; choose a name with --name, or remove that one with `berth node rm %[1]s`", request.Name))
		case token.UsesLeft == 0:
			return model.Changes{}, nil // a repeat, which may change nothing
		}
		if !taken {
			for _, other := range s.Nodes {
				if other.Key == key {
					return refuse(fmt.Errorf("this machine is node %s already; to rename it, first run `berth node rm %[1]s`", other.ID))
				}
			}
			// It has no work that it could lose, so it needs no grace period.
			node = model.Node{ID: request.Name, Key: key, JoinedAt: now, Presence: model.NodeLost, SilentSince: now}
			token.UsesLeft--
		}
		node.Pool = cmp.Or(token.Pool, request.Pool, node.Pool, model.DefaultPool)
		node.Labels = relabel(node.Labels, request.Labels, nil)
		return model.Changes{Nodes: []model.Node{node}, JoinTokens: []model.JoinToken{token}}, model.CheckLabels(node.Labels)
	}
}

// granted reports whether the node has the pool and the labels that are asked for.
func granted(request link.JoinRequest, node model.Node) bool {
	return cmp.Or(request.Pool, node.Pool) == node.Pool && maps.Equal(relabel(node.Labels, request.Labels, nil), node.Labels)
}

// Certify implements link.Registrar.
func (r *Registrar) Certify(ctx context.Context, name string, key []byte) ([]byte, error) {
	if err := checkMember(ctx, r.Ledger, name, link.Fingerprint(key)); err != nil {
		return nil, err
	}
	return r.Authority.NodeCertificate(name, key, r.CertificateLife)
}

func checkMember(ctx context.Context, l *ledger.Ledger, name, key string) error {
	return l.Commit(ctx, func(s *ledger.State, _ time.Time) (model.Changes, error) {
		_, err := member(s, name, key)
		return model.Changes{}, err
	})
}
