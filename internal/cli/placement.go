package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// placementFlags say where a job may run and how it waits.
type placementFlags struct {
	priority        int32
	selector        []string
	node            string
	noQueue, dryRun bool
}

func (f *placementFlags) add(flags *pflag.FlagSet) {
	flags.Int32Var(&f.priority, "priority", 0, "start before the namespace's jobs of a lower priority, from -100 to 100")
	flags.StringSliceVar(&f.selector, "selector", nil, "run only on a node with this label, as `KEY=VALUE`")
	flags.StringVar(&f.node, "node", "", "run only on the node of this `name`")
	flags.BoolVar(&f.dryRun, "dry-run", false, "say whether and where the job would start, and make none")
	flags.BoolVar(&f.noQueue, "no-queue", false, "be refused, and leave no job behind, if the job cannot start at once")
}

func (f *placementFlags) apply(cmd *cobra.Command, o *berthv1.JobOptions) (err error) {
	if cmd.Flags().Changed("priority") {
		o.Priority = &f.priority
	}
	o.Node, o.NoQueue = f.node, f.noQueue
	o.Selector, err = parsePairs("selector", f.selector, false)
	return err
}
