package nodes

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// Residents is the link.Registrar for the nodes inside several servers. It asks for no
// token, so only servers may be able to reach it.
type Residents struct{ *Registrar }

// Join implements link.Registrar.
func (r Residents) Join(ctx context.Context, request link.JoinRequest) ([]byte, error) {
	if err := model.CheckName("node", request.Name); err != nil {
		return nil, err
	}
	key := link.Fingerprint(request.Key)
	err := r.Ledger.Commit(ctx, func(s *ledger.State, now time.Time) (changes model.Changes, err error) {
		if node, taken := s.Nodes[request.Name]; !taken {
			changes.Nodes = []model.Node{{ID: request.Name, Key: key, Pool: model.DefaultPool, JoinedAt: now, Presence: model.NodeLost, SilentSince: now}}
		} else if node.Key != key {
			err = model.Refuse(model.ErrConflict, fmt.Errorf("another machine is node %s; remove that one with `berth node rm %[1]s`", request.Name))
		}
		return changes, err
	})
	if err != nil {
		return nil, err
	}
	return r.Authority.NodeCertificate(request.Name, request.Key, r.CertificateLife)
}
