package remote

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net"
	"strings"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// Reside is Open for the node inside one of several servers, which needs no token: dial
// leads to the active server by a way that only servers have. The node's name is the
// machine's and a mark of its key, so that no two have the same. model.ErrUnavailable is
// worth another try.
func (m Membership) Reside(ctx context.Context, authority string, dial func(context.Context) (net.Conn, error)) (*Client, error) {
	invitation := link.Invitation{Secret: "none", Authority: authority, Addresses: []string{"the-active-server"}}
	id, _, err := m.load(invitation.Token())
	if err == nil && id.Key == nil {
		if id, err = NewIdentity(); err == nil {
			err = m.save(id)
		}
	}
	if err != nil {
		return nil, err
	}
	name := id.Name
	if name == "" {
		const longestHost = 40
		host, mark := hostName(), sha256.Sum256(id.Key)
		name = strings.TrimPrefix(host[:min(len(host), longestHost)]+"-"+hex.EncodeToString(mark[:3]), "-")
	}
	id.Dial = dial
	id, err = id.Join(ctx, invitation, link.JoinRequest{Name: name})
	if refused(err) {
		return nil, err
	} else if err != nil {
		return nil, model.Refuse(model.ErrUnavailable, err)
	}
	return &Client{Identity: id, Save: m.save, Log: m.Log}, m.save(id)
}
