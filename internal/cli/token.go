package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

func (a *app) tokenCommand() *cobra.Command {
	return group("token", "Make, list and remove the tokens that open private endpoints and the node API",
		a.tokenCreateCommand(), a.tokenListCommand(), a.tokenRemoveCommand())
}

func (a *app) tokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create --role ROLE", Short: "Make a token and print it, this once", Args: argCount(0, 0)}
	request, f := &berthv1.CreateTokenRequest{}, cmd.Flags()
	f.StringVar(&request.Role, "role", "", "viewer, editor or admin")
	f.StringVar(&request.Namespace, "namespace", "", "where the role holds (default: \"default\", or everywhere for an admin)")
	f.StringVar(&request.Name, "name", "", "what the token is for, as `text` for the list")
	lifetime := f.Duration("expires", 0, "how long it works, such as 24h (default: until it is removed)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case request.GetRole() == "":
			return errors.New("give the token a role: --role viewer, editor or admin")
		case f.Changed("expires") && *lifetime <= 0:
			return errors.New("--expires takes a duration above zero, such as 24h")
		}
		return nil
	}
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, _ []string) error {
		request.Lifetime = durationpb.New(*lifetime)
		created, err := c.Tokens.CreateToken(ctx, request)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(a.Stdout, created.GetBearer())
		return err
	})
	return cmd
}

type tokenView struct {
	ID        string     `json:"id"`
	Name      string     `json:"name"`
	Role      string     `json:"role"`
	Namespace string     `json:"namespace"`
	CreatedAt *time.Time `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
}

func (v tokenView) expiry() string {
	switch {
	case v.ExpiresAt == nil:
		return "never"
	case v.ExpiresAt.Before(time.Now()):
		return "expired"
	}
	return v.ExpiresAt.Format(time.RFC3339)
}

func (a *app) tokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List tokens", Args: argCount(0, 0)}
	asJSON := addOutputFlag(cmd)
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, _ []string) error {
		list, err := c.Tokens.ListTokens(ctx, &berthv1.ListTokensRequest{})
		if err != nil {
			return err
		}
		views, rows := []tokenView{}, [][]string{{"ID", "NAME", "ROLE", "NAMESPACE", "CREATED", "EXPIRES"}}
		for _, t := range list.GetTokens() {
			view := tokenView{t.GetId(), t.GetName(), t.GetRole(), t.GetNamespace(), optionalTime(t.GetCreatedAt()), optionalTime(t.GetExpiresAt())}
			views = append(views, view)
			rows = append(rows, []string{view.ID, view.Name, view.Role, cmp.Or(view.Namespace, "(all)"), formatAge(view.CreatedAt), view.expiry()})
		}
		if *asJSON {
			return writeJSON(a.Stdout, views)
		}
		return writeTable(a.Stdout, rows)
	})
	return cmd
}

func (a *app) tokenRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm ID...",
		Aliases: []string{"remove"},
		Short:   "Remove tokens, which stop working at once",
		Args:    argCount(1, -1),
		RunE: a.calling(func(ctx context.Context, c *client.Client, ids []string) error {
			return a.forEach(ids, func(id string) (string, error) {
				removed, err := c.Tokens.RemoveToken(ctx, &berthv1.RemoveTokenRequest{Id: id})
				return removed.GetId(), err
			})
		}),
	}
}
