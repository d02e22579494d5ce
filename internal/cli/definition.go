package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

func (a *app) jobDefinitionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "definition ID",
		Short: "Print a job's definition as JSON, with its credentials redacted",
		Args:  argCount(1, 1),
		RunE: a.calling(func(ctx context.Context, c *client.Client, args []string) error {
			found, err := c.Jobs.GetDefinition(ctx, &berthv1.GetDefinitionRequest{Id: args[0]})
			if err != nil {
				return err
			}
			var text bytes.Buffer
			if err := json.Indent(&text, bytes.TrimSpace(found.GetDefinition()), "", "  "); err != nil {
				return err
			}
			_, err = fmt.Fprintln(a.Stdout, text.String())
			return err
		}),
	}
}

func (a *app) jobSupplyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "supply ID FILE",
		Short: "Give a job the definition that its logistics wait for",
		Args:  argCount(2, 2),
		RunE: a.calling(func(ctx context.Context, c *client.Client, args []string) error {
			file, _, err := a.loadDefinition(args[1], nil)
			if _, shown := errors.AsType[exitError](err); shown {
				return exitError(1)
			}
			if err != nil {
				return err
			}
			supplied, err := c.Jobs.SupplyDefinition(ctx, &berthv1.SupplyDefinitionRequest{Id: args[0], Definition: file})
			if err != nil {
				return err
			}
			for _, warning := range supplied.GetWarnings() {
				a.console.say("warning: %s", warning)
			}
			_, err = fmt.Fprintln(a.Stdout, supplied.GetId())
			return err
		}),
	}
}
