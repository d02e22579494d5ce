package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// maxURLsTold is how many of an op's URLs are printed before the rest are summed up.
const maxURLsTold = 8

// An endpointNarrator tells an attached `berth run` of a job's endpoints, and
// forwards those that have no URL.
type endpointNarrator struct {
	console   *console
	forwarder *forwarder
	job       string
	// remote says that the server is on another machine.
	remote bool
	// ops has the endpoints, by port, of the ops that have begun and not ended.
	ops map[string]map[uint32]*toldEndpoint
}

type toldEndpoint struct {
	status berthv1.EndpointStatus
	// listener is nil unless the port is forwarded.
	listener *net.TCPListener
}

func (a *app) narrateEndpoints(ctx context.Context, c *client.Client, job string) *endpointNarrator {
	return &endpointNarrator{console: a.console, forwarder: a.newForwarder(ctx, c), job: job, remote: a.isRemote(), ops: map[string]map[uint32]*toldEndpoint{}}
}

// see is called with each new state of an op, never concurrently.
func (n *endpointNarrator) see(op *berthv1.Op) {
	id := op.GetId()
	if state := op.GetState(); state != berthv1.OpState_OP_STATE_STARTING && state != berthv1.OpState_OP_STATE_RUNNING {
		for _, told := range n.ops[id] {
			if told.listener != nil {
				_ = told.listener.Close() // a later op may want the same port
			}
		}
		delete(n.ops, id)
		return
	}
	if n.ops[id] == nil {
		n.ops[id] = map[uint32]*toldEndpoint{}
	}
	var fresh []*berthv1.Endpoint
	for _, e := range op.GetEndpoints() {
		if n.ops[id][e.GetPort()] == nil {
			n.ops[id][e.GetPort()], fresh = &toldEndpoint{}, append(fresh, e)
		}
	}
	switch {
	case len(fresh) == 0:
	case fresh[0].GetUrl() != "" && (!n.remote || !onLocalhost(fresh[0])):
		n.tellURLs(id, fresh)
	case fresh[0].GetPrivate():
		// A forward asks for no token, and loopback is open to the machine's other users.
		lack := "--listen"
		if n.remote {
			lack = "--domain"
		}
		n.console.say("%s is private and the server has no %s; to reach it from this machine, run `berth job forward %s %[1]s %[4]d`", id, lack, n.job, fresh[0].GetPort())
	default:
		n.forward(id, fresh)
	}
	for _, e := range op.GetEndpoints() {
		n.tellHealth(id, e)
	}
}

// onLocalhost reports whether an endpoint's URL works only on the server's machine, as
// it does until the server is given a domain.
func onLocalhost(e *berthv1.Endpoint) bool {
	u, err := url.Parse(e.GetUrl())
	return err == nil && strings.HasSuffix(u.Hostname(), ".localhost")
}

// noteLocalURLs tells the user of a remote server how to reach what such URLs name.
func (a *app) noteLocalURLs(job *berthv1.GetJobResponse) {
	for _, op := range job.GetOps() {
		if all := op.GetEndpoints(); len(all) > 0 && onLocalhost(all[0]) && job.GetJob().ExitCode == nil && a.isRemote() {
			a.console.say("the server has no --domain, so its URLs work only on its machine; from this one, run `berth job forward %s %s %d`",
				job.GetJob().GetId(), op.GetId(), all[0].GetPort())
			return
		}
	}
}

func (n *endpointNarrator) tellURLs(op string, endpoints []*berthv1.Endpoint) {
	for i, e := range endpoints {
		if i == maxURLsTold && len(endpoints) > i+1 {
			n.console.say("%s has %d more ports; `berth job get %s` lists their URLs", op, len(endpoints)-i, n.job)
			return
		}
		note := ""
		if e.GetPrivate() {
			note = " (private: it needs a token)"
		}
		n.console.say("%s port %d is at %s%s", op, e.GetPort(), e.GetUrl(), note)
	}
}

// forward gives one line to ports whose numbers run on, both here and there.
func (n *endpointNarrator) forward(op string, endpoints []*berthv1.Endpoint) {
	type span struct{ remote, local, more int }
	var spans []span
	for _, e := range endpoints {
		listener, err := n.forwarder.listen(sameLocalPort, &berthv1.OpPort{Job: n.job, Op: op, Port: e.GetPort()})
		if err != nil {
			n.console.say("warning: cannot forward port %d of %s, nor those after it: %v", e.GetPort(), op, err)
			break
		}
		n.ops[op][e.GetPort()].listener = listener
		remote, local := int(e.GetPort()), listener.Addr().(*net.TCPAddr).Port
		if i := len(spans) - 1; i >= 0 && remote == spans[i].remote+spans[i].more+1 && local == spans[i].local+spans[i].more+1 {
			spans[i].more++
		} else {
			spans = append(spans, span{remote: remote, local: local})
		}
	}
	for _, s := range spans {
		if s.more == 0 {
			n.console.say("%s port %d is at 127.0.0.1:%d", op, s.remote, s.local)
		} else {
			n.console.say("%s ports %d-%d are at 127.0.0.1:%d-%d", op, s.remote, s.remote+s.more, s.local, s.local+s.more)
		}
	}
}

func (n *endpointNarrator) tellHealth(op string, e *berthv1.Endpoint) {
	told := n.ops[op][e.GetPort()]
	before := told.status
	if told.status = e.GetStatus(); told.status == before || told.status == berthv1.EndpointStatus_ENDPOINT_STATUS_UNKNOWN {
		return
	}
	message := fmt.Sprintf("%s port %d is %s", op, e.GetPort(), newEndpointView(e).Status)
	switch {
	case told.status == berthv1.EndpointStatus_ENDPOINT_STATUS_ONLINE:
	case before == berthv1.EndpointStatus_ENDPOINT_STATUS_ONLINE && e.GetDetail() != "":
		message += ": " + e.GetDetail()
	default:
		message += " until its health checks pass"
	}
	n.console.say("%s", message)
}

func (n *endpointNarrator) close() { n.forwarder.close() }

func (a *app) serverAuthorityCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ca",
		Short: "Print the certificate of Berth's own authority",
		Long:  "Print, as PEM, the certificate that clients must trust to reach endpoints when the server has no --tls-cert.",
		Example: `  berth server ca > berth-ca.pem
  curl --cacert berth-ca.pem URL`,
		Args: argCount(0, 0),
	}
	short := cmd.Flags().Bool("fingerprint", false, "print only its fingerprint, for \"berth login --ca\"")
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, _ []string) error {
		authority, err := c.Server.GetAuthority(ctx, &berthv1.GetAuthorityRequest{})
		text := authority.GetCertificatePem()
		if err == nil && *short {
			text, err = fingerprintOf(text)
			text += "\n"
		}
		if err == nil {
			_, err = io.WriteString(a.Stdout, text)
		}
		return err
	})
	return cmd
}
