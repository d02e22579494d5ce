package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// STUB
// An endpointNarrator tells an attached `berth run` of a job's endpoints, and forwards those that have no URL.
type endpointNarrator struct{}

func (a *app) narrateEndpoints(ctx context.Context, c *client.Client, job string) *endpointNarrator {
	return &endpointNarrator{}
}

// see is called with each new state of an op, never concurrently, and must not block for long.
func (n *endpointNarrator) see(op *berthv1.Op)        {}
func (n *endpointNarrator) close()                    {}
func (a *app) jobForwardCommand() *cobra.Command      { return &cobra.Command{Use: "forward"} }
func (a *app) serverAuthorityCommand() *cobra.Command { return &cobra.Command{Use: "ca"} }
