package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// A Membership is a machine's Identity in a file.
type Membership struct {
	Path string
	Log  *slog.Logger
}

// Check finds, without the network, why Open would fail with this token.
func (m Membership) Check(token model.Secret) error {
	_, _, err := m.load(token)
	return err
}

func (m Membership) load(token model.Secret) (id Identity, invitation link.Invitation, err error) {
	text, err := os.ReadFile(m.Path)
	if err == nil {
		err = json.Unmarshal(text, &id)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return id, invitation, fmt.Errorf("read %s: %w; delete it and join again", m.Path, err)
	}
	if token == "" && id.Name == "" {
		return id, invitation, errors.New("this machine has joined no cluster; run `berth node token` on the server, and then `berth agent --join TOKEN` here")
	}
	if token == "" {
		return id, invitation, nil
	}
	if invitation, err = link.ParseInvitation(token); err == nil && id.Name != "" && invitation.Authority != link.Fingerprint(id.Authority) {
		err = fmt.Errorf("this machine is node %s of another cluster; to leave that one and lose its work here, delete %s", id.Name, m.Path)
	}
	return id, invitation, err
}

// Open returns the client of a machine that is a member, or that becomes one with
// the token. A member does not need its token to be good still, so a service may
// keep it in its command.
func (m Membership) Open(ctx context.Context, token model.Secret, request link.JoinRequest) (*Client, error) {
	id, invitation, err := m.load(token)
	if err == nil && id.Key == nil {
		if id, err = NewIdentity(); err == nil {
			err = m.save(id)
		}
	}
	if err != nil {
		return nil, err
	}
	wishes := request.Name != "" && request.Name != id.Name || request.Pool != "" || len(request.Labels) > 0
	if token == "" && wishes {
		m.Log.Warn("a name, a pool and labels count only with a join token", "node", id.Name)
	}
	if token != "" {
		request.Name = cmp.Or(request.Name, id.Name, hostName())
		_, expiry := id.Validity()
		joined, err := id.Join(ctx, invitation, request)
		switch {
		case err == nil:
			id = joined
		case time.Now().Before(expiry) && request.Name == id.Name:
			if wishes {
				m.Log.Warn("going on as a member, without the token; the node's pool and labels stay as they are", "node", id.Name, "reason", err)
			} else {
				m.Log.Info("going on as a member, without the token", "node", id.Name, "reason", err)
			}
			id.Addresses = merge(id.Addresses, invitation.Addresses)
		default:
			return nil, fmt.Errorf("cannot join: %w", err)
		}
		if err := m.save(id); err != nil {
			return nil, err
		}
	}
	return &Client{Identity: id, Save: m.save, Log: m.Log}, nil
}

// hostName returns the first part of the machine's name, made fit for a node.
func hostName() string {
	name, _ := os.Hostname()
	name, _, _ = strings.Cut(strings.ToLower(name), ".")
	return strings.Trim(strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return '-'
	}, name), "-")
}

// Leave forgets a membership that has been revoked.
func (m Membership) Leave() error { return os.Remove(m.Path) }

func (m Membership) save(id Identity) error {
	text, err := json.Marshal(id)
	if err != nil {
		return err
	}
	next, err := os.OpenFile(m.Path+".next", os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(text)
	if err := errors.Join(err, next.Close()); err != nil {
		return err
	}
	if err := os.Rename(next.Name(), m.Path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(m.Path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
