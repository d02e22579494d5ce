package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// peersView is what a status says of the servers that share a database.
type peersView struct {
	Role     string       `json:"role"`
	Epoch    int64        `json:"epoch,omitempty"`
	Database string       `json:"database,omitempty"`
	Servers  []serverView `json:"servers,omitempty"`
}

type serverView struct {
	ID        string    `json:"id"`
	Role      string    `json:"role"`
	Host      string    `json:"host"`
	PID       int32     `json:"pid"`
	Version   string    `json:"version"`
	Addresses []string  `json:"addresses"`
	StartedAt time.Time `json:"started_at"`
}

func roleName(role berthv1.ServerRole) string {
	return strings.ToLower(strings.TrimPrefix(role.String(), "SERVER_ROLE_"))
}

func newPeersView(status *berthv1.GetStatusResponse) peersView {
	view := peersView{Role: roleName(status.GetRole()), Epoch: status.GetEpoch(), Database: status.GetDatabase()}
	for _, s := range status.GetServers() {
		view.Servers = append(view.Servers, serverView{
			ID: s.GetId(), Role: roleName(s.GetRole()), Host: s.GetHost(), PID: s.GetPid(), Version: s.GetVersion(),
			Addresses: append([]string{}, s.GetAddresses()...), StartedAt: s.GetStartedAt().AsTime(),
		})
	}
	return view
}

// rows has none for a server on SQLite, which is always alone.
func (v peersView) rows() [][]string {
	if v.Database == "" {
		return nil
	}
	rows, label := [][]string{{"Role:", v.Role}, {"Epoch:", fmt.Sprint(v.Epoch)}, {"Database:", v.Database}}, "Servers:"
	for _, s := range v.Servers {
		addresses := cmp.Or(strings.Join(s.Addresses, " "), "no listener")
		rows, label = append(rows, []string{label, fmt.Sprintf("%s, pid %d: %s, %s, version %s", s.Host, s.PID, s.Role, addresses, s.Version)}), ""
	}
	return rows
}
