package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// STUB
// fileFlags are `berth run`'s --copy, --mount, --volume, --cache and --output.
type fileFlags struct{}

func (f *fileFlags) add(flags *pflag.FlagSet) {}

// check finds what is wrong with the flags before any server is started.
func (f *fileFlags) check(detach bool) error { return nil }

// mounts uploads what --copy names.
func (f *fileFlags) mounts(ctx context.Context, a *app, c *client.Client) ([]*berthv1.Mount, error) {
	return nil, nil
}

// fetchOutputs is called when an attached job has ended.
func (f *fileFlags) fetchOutputs(ctx context.Context, a *app, c *client.Client, job string, ops []*berthv1.Op) error {
	return nil
}
func (a *app) jobCopyCommand() *cobra.Command { return &cobra.Command{Use: "cp"} }
func (a *app) volumeCommand() *cobra.Command  { return &cobra.Command{Use: "volume"} }
