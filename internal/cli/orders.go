package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// A target is the part of a job that --group and --op select.
type target struct{ group, op string }

func addTarget(cmd *cobra.Command, verb string) *target {
	t := &target{}
	cmd.Flags().StringVar(&t.group, "group", "", verb+" only this group, which must be the one that is running")
	cmd.Flags().StringVar(&t.op, "op", "", verb+" only this op, of the group that is running")
	return t
}

func (a *app) order(ctx context.Context, c *client.Client, ids []string, verb berthv1.Verb, t target) error {
	return a.forEach(ids, func(id string) (string, error) {
		ordered, err := c.Jobs.OrderJob(ctx, &berthv1.OrderJobRequest{Id: id, Verb: verb, Group: t.group, Op: t.op})
		return ordered.GetId(), err
	})
}

func (a *app) jobRestartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restart ID (--op OP | --group GROUP)",
		Short: "Run an op or a group of a running job anew",
		Long:  "Stop an op or a group of a running job, if it still runs, and start it in a new container. Volumes and logs go on.",
		Args:  argCount(1, 1),
	}
	t := addTarget(cmd, "restart")
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, ids []string) error {
		if *t == (target{}) {
			return errors.New("say what to restart, with --op or --group; `berth job get` lists them")
		}
		return a.order(ctx, c, ids, berthv1.Verb_VERB_RESTART, *t)
	})
	return cmd
}

func (a *app) jobMoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "move ID GROUP",
		Short: "Stop the group that is running and run another",
		Long: `Stop the group that is running and run another, even one that has run before.
Groups that are jumped over are skipped. The job then goes on with those that have not run.`,
		Args: argCount(2, 2),
		RunE: a.calling(func(ctx context.Context, c *client.Client, args []string) error {
			return a.order(ctx, c, args[:1], berthv1.Verb_VERB_MOVE, target{group: args[1]})
		}),
	}
}
