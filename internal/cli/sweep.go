package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

func (a *app) sweepCommand() *cobra.Command {
	return group("sweep", "Follow, stop and repeat the jobs of `berth run --matrix` as one",
		a.sweepListCommand(), a.sweepGetCommand(), a.sweepResultsCommand(), a.sweepWaitCommand(),
		a.sweepStopCommand(), a.sweepRetryCommand(), a.sweepRemoveCommand())
}

type sweepView struct {
	ID        string     `json:"id"`
	Name      string     `json:"name"`
	Rows      int32      `json:"rows"`
	Parallel  int32      `json:"parallel"`
	Queued    int32      `json:"queued"`
	Running   int32      `json:"running"`
	Succeeded int32      `json:"succeeded"`
	Failed    int32      `json:"failed"`
	Stopped   int32      `json:"stopped"`
	ExitCode  *int32     `json:"exit_code"`
	Reason    string     `json:"reason"`
	CreatedAt *time.Time `json:"created_at"`
}

func newSweepView(s *berthv1.Sweep) sweepView {
	return sweepView{
		ID: s.GetId(), Name: s.GetName(), Rows: s.GetRows(), Parallel: s.GetParallel(),
		Queued: s.GetQueued(), Running: s.GetRunning(), Succeeded: s.GetSucceeded(), Failed: s.GetFailed(), Stopped: s.GetStopped(),
		ExitCode: s.ExitCode, Reason: s.GetReason(), CreatedAt: optionalTime(s.GetCreatedAt()),
	}
}

// tally reads "3 succeeded, 1 failed, 2 running".
func (v sweepView) tally() string {
	var parts []string
	counts := []int32{v.Succeeded, v.Failed, v.Stopped, v.Running, v.Queued, v.Rows - v.Succeeded - v.Failed - v.Stopped - v.Running - v.Queued}
	for i, state := range []string{"succeeded", "failed", "stopped", "running", "queued", "removed"} {
		if counts[i] > 0 {
			parts = append(parts, fmt.Sprint(counts[i], " ", state))
		}
	}
	return strings.Join(parts, ", ")
}

func (a *app) writeSweeps(views ...sweepView) error {
	rows := [][]string{{"ID", "NAME", "ROWS", "STATE", "CREATED", "REASON"}}
	for _, v := range views {
		rows = append(rows, []string{v.ID, v.Name, fmt.Sprint(v.Rows), v.tally(), formatAge(v.CreatedAt), v.Reason})
	}
	return writeTable(a.Stdout, rows)
}

func (a *app) sweepListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List sweeps, newest first", Args: argCount(0, 0)}
	asJSON := addOutputFlag(cmd)
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, _ []string) error {
		list, err := wholeList(ctx, c.Sweeps.ListSweeps, &berthv1.ListSweepsRequest{})
		if err != nil {
			return err
		}
		views := []sweepView{}
		for _, sweep := range list.GetSweeps() {
			views = append(views, newSweepView(sweep))
		}
		if *asJSON {
			return writeJSON(a.Stdout, views)
		}
		return a.writeSweeps(views...)
	})
	return cmd
}

func (a *app) sweepGetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "get ID", Short: "Show how far a sweep is", Args: argCount(1, 1)}
	asJSON := addOutputFlag(cmd)
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, args []string) error {
		page, err := ask(ctx, c, c.Sweeps.ListSweepRows, &berthv1.ListSweepRowsRequest{Id: args[0], PageSize: 1})
		if err != nil {
			return err
		}
		if *asJSON {
			return writeJSON(a.Stdout, newSweepView(page.GetSweep()))
		}
		return a.writeSweeps(newSweepView(page.GetSweep()))
	})
	return cmd
}

func (a *app) sweepResultsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "results ID", Short: "Print each row's variables, state and results", Args: argCount(1, 1)}
	format := addTableFlag(cmd)
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, args []string) error {
		rows, err := sweepRows(ctx, c, args[0])
		if err != nil {
			return err
		}
		return writeSweepRows(a.Stdout, *format, rows)
	})
	return cmd
}

func (a *app) sweepWaitCommand() *cobra.Command {
	return &cobra.Command{
		Use: "wait ID", Short: "Wait for all rows, and exit as the first that did not succeed", Args: argCount(1, 1),
		Annotations: map[string]string{failureCode: "true"},
		RunE: a.calling(func(ctx context.Context, c *client.Client, args []string) error {
			ended, err := a.awaitSweep(ctx, c, args[0])
			if err != nil {
				return err
			}
			return exitError(*ended.ExitCode)
		}),
	}
}

func (a *app) sweepStopCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "stop ID...", Short: "Stop all rows that have not ended", Args: argCount(1, -1)}
	kill := cmd.Flags().Bool("kill", false, "give their ops no time to end by themselves")
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, ids []string) error {
		return a.forEach(ids, func(id string) (string, error) {
			stopped, err := ask(ctx, c, c.Sweeps.StopSweep, &berthv1.StopSweepRequest{Id: id, Kill: *kill})
			if err == nil {
				_, err = a.awaitSweep(ctx, c, stopped.GetId())
			}
			return stopped.GetId(), err
		})
	})
	return cmd
}

func (a *app) sweepRetryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "retry ID", Short: "Run the rows that failed or were stopped again", Args: argCount(1, 1),
		Annotations: map[string]string{failureCode: "true"},
	}
	detach, format := cmd.Flags().BoolP("detach", "d", false, "print the sweep's id and return"), addTableFlag(cmd)
	key := cmd.Flags().String("idempotency-key", "", "a repeat of the command with this `key` runs nothing more")
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, args []string) error {
		signals, release := catchStops(!*detach)
		defer release()
		if *key == "" {
			*key = client.NewIdempotencyKey()
		}
		retried, err := create(ctx, c, signals, c.Sweeps.RetrySweep, &berthv1.RetrySweepRequest{Id: args[0], IdempotencyKey: *key})
		if err != nil {
			return err
		}
		if *detach {
			return a.printID(retried.GetId(), *format == formatJSON)
		}
		return a.attendSweep(ctx, c, retried.GetId(), signals, *format, "")
	})
	return cmd
}

func (a *app) sweepRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm ID...", Aliases: []string{"remove"}, Short: "Remove sweeps, with all their jobs", Args: argCount(1, -1)}
	force := cmd.Flags().BoolP("force", "f", false, "first kill the rows that have not ended")
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, ids []string) error {
		return a.forEach(ids, func(id string) (string, error) {
			removed, err := c.Sweeps.DeleteSweep(ctx, &berthv1.DeleteSweepRequest{Id: id, Force: *force})
			return removed.GetId(), err
		})
	})
	return cmd
}
