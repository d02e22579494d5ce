package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

func (a *app) joinTokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "token", Short: "Print a token with which a machine can join, this once", Args: noSubcommand}
	request, f := &berthv1.CreateJoinTokenRequest{}, cmd.Flags()
	f.Int32Var(&request.Uses, "uses", 1, "how many machines may join with it")
	f.StringVar(&request.Pool, "pool", "", "the only pool that it admits to (default: any)")
	lifetime := f.Duration("expires", time.Hour, "how long it works")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if request.GetUses() <= 0 || *lifetime <= 0 {
			return errors.New("--uses and --expires must be above zero, as in --uses 10 --expires 24h")
		}
		return nil
	}
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, _ []string) error {
		request.Lifetime = durationpb.New(*lifetime)
		created, err := c.Nodes.CreateJoinToken(ctx, request)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintln(a.Stdout, created.GetText()); err != nil {
			return err
		}
		addresses := created.GetAddresses()
		a.console.say("on a machine that can reach %s, run: berth agent --join TOKEN", strings.Join(addresses, " or "))
		if !slices.ContainsFunc(addresses, beyondLoopback) {
			a.console.say("only this machine can; for others, start the server with --listen :8443, or --advertise a forwarded address")
		}
		return nil
	})
	cmd.AddCommand(a.joinTokenListCommand(), &cobra.Command{
		Use: "rm ID...", Aliases: []string{"remove"}, Short: "Withdraw join tokens; the nodes that have joined stay", Args: argCount(1, -1),
		RunE: a.calling(func(ctx context.Context, c *client.Client, ids []string) error {
			return a.forEach(ids, func(id string) (string, error) {
				removed, err := c.Nodes.RemoveJoinToken(ctx, &berthv1.RemoveJoinTokenRequest{Id: id})
				return removed.GetId(), err
			})
		}),
	})
	return cmd
}

func beyondLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return !strings.HasPrefix(address, "localhost:") && (err != nil || !parsed.Addr().IsLoopback())
}

type joinTokenView struct {
	ID        string     `json:"id"`
	Pool      string     `json:"pool"`
	UsesLeft  int32      `json:"uses_left"`
	CreatedAt *time.Time `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
}

func (a *app) joinTokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the join tokens that can still be used", Args: argCount(0, 0)}
	asJSON := addOutputFlag(cmd)
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, _ []string) error {
		list, err := wholeList(ctx, c.Nodes.ListJoinTokens, &berthv1.ListJoinTokensRequest{})
		if err != nil {
			return err
		}
		views, rows := []joinTokenView{}, [][]string{{"ID", "POOL", "USES LEFT", "CREATED", "EXPIRES"}}
		for _, t := range list.GetTokens() {
			view := joinTokenView{t.GetId(), t.GetPool(), t.GetUsesLeft(), optionalTime(t.GetCreatedAt()), optionalTime(t.GetExpiresAt())}
			views = append(views, view)
			rows = append(rows, []string{
				view.ID, cmp.Or(view.Pool, "(any)"), fmt.Sprint(view.UsesLeft), formatAge(view.CreatedAt), t.GetExpiresAt().AsTime().Format(time.RFC3339),
			})
		}
		if *asJSON {
			return writeJSON(a.Stdout, views)
		}
		return writeTable(a.Stdout, rows)
	})
	return cmd
}
