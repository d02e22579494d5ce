package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

type publishedView struct {
	// Address is HOST:PORT, with 0.0.0.0 for a node whose address is not known.
	Address  string `json:"address"`
	HostPort uint32 `json:"host_port"`
	Port     uint32 `json:"port"`
	// everywhere says that the port is open on all of the node's addresses.
	everywhere bool
}

func newPublishedViews(ports []*berthv1.PublishedPort) (views []publishedView) {
	for _, p := range ports {
		address := net.JoinHostPort(cmp.Or(p.GetAddress(), "0.0.0.0"), fmt.Sprint(p.GetHostPort()))
		views = append(views, publishedView{address, p.GetHostPort(), p.GetPort(), p.GetAddress() == "" || p.GetAddress() == "0.0.0.0"})
	}
	return views
}

// locatePorts gives the ports that are open on all of a node's addresses the one that
// the server knows the node by.
func (job jobDetailView) locatePorts(ctx context.Context, c *client.Client) {
	var ports []*publishedView
	for _, op := range job.Ops {
		for i := range op.Published {
			if op.Published[i].everywhere {
				ports = append(ports, &op.Published[i])
			}
		}
	}
	if len(ports) == 0 || job.Node == "" {
		return
	}
	found, _ := c.Nodes.GetNode(ctx, &berthv1.GetNodeRequest{Id: job.Node}) // it may have been removed
	from, err := netip.ParseAddrPort(found.GetNode().GetAddress())
	if err != nil {
		return
	}
	for _, p := range ports {
		p.Address = netip.AddrPortFrom(from.Addr(), uint16(p.HostPort)).String()
	}
}

type secretUseView struct {
	Secret string `json:"secret"`
	Key    string `json:"key"`
	Env    string `json:"env,omitempty"`
	Path   string `json:"path,omitempty"`
}

func newSecretUseViews(uses []*berthv1.SecretUse) (views []secretUseView) {
	for _, u := range uses {
		views = append(views, secretUseView{u.GetSecret(), u.GetKey(), u.GetEnv(), u.GetPath()})
	}
	return views
}

// noteTask adds an op's ports and secrets to a job's details.
func (op opView) noteTask(node string, note func(label, text string)) {
	for _, p := range op.Published {
		note("Published:", fmt.Sprintf("%s on %s, to port %d of %s", p.Address, cmp.Or(node, "its node"), p.Port, op.ID))
	}
	for _, u := range op.Secrets {
		if target := cmp.Or(u.Env, u.Path); target != "" {
			note("Secret:", fmt.Sprintf("%s/%s as %s", u.Secret, u.Key, target))
		} else {
			note("Secret:", u.Secret+" for pulling images")
		}
	}
}
