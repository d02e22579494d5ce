package cli

import "github.com/spf13/cobra"

// STUB
func (a *app) poolCommand() *cobra.Command { return &cobra.Command{Use: "pool"} }
