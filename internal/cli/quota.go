package cli

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/jobspec"
)

func (a *app) quotaCommand() *cobra.Command {
	return group("quota", "Bound the CPU, memory, disk and GPUs that a namespace books at a time",
		a.quotaSetCommand(), a.quotaUnsetCommand(), a.quotaEventsCommand(),
		a.namespaceListCommand("List what your namespaces use of their quotas", quotaRows),
		a.namespaceGetCommand("Show what a namespace uses of its quota", quotaRows))
}

// An amountsView has null where a quota has no bound.
type amountsView struct {
	CPU    *float64 `json:"cpu"`
	Memory *int64   `json:"memory_bytes"`
	Disk   *int64   `json:"disk_bytes"`
	GPUs   *int64   `json:"gpus"`
}

func newAmountsView(a *berthv1.Amounts) (v amountsView) {
	if a == nil {
		return v
	}
	if v = (amountsView{Memory: a.MemoryBytes, Disk: a.DiskBytes, GPUs: a.Gpus}); a.CpuMillis != nil {
		v.CPU = new(float64(a.GetCpuMillis()) / 1000)
	}
	return v
}

func (v amountsView) cells() []string {
	cell := func(amount *int64, format func(int64) string) string {
		if amount == nil {
			return "unlimited"
		}
		return format(*amount)
	}
	cpu := "unlimited"
	if v.CPU != nil {
		cpu = strconv.FormatFloat(*v.CPU, 'f', -1, 64)
	}
	return []string{cpu, cell(v.Memory, formatBytes), cell(v.Disk, formatBytes), cell(v.GPUs, func(n int64) string { return strconv.FormatInt(n, 10) })}
}

// use words what is booked of each bound.
func (v namespaceView) use() []string {
	cells := v.Used.cells()
	for i, bound := range v.Quota.cells() {
		cells[i] += " of " + bound
	}
	return cells
}

func quotaRows(views []namespaceView) [][]string {
	rows := [][]string{{"NAMESPACE", "CPU", "MEMORY", "DISK", "GPUS"}}
	for _, v := range views {
		rows = append(rows, append([]string{v.Name}, v.use()...))
	}
	return rows
}

// parseCores allows none at all, and more than one machine has.
func parseCores(text string) (int64, error) {
	cores, err := strconv.ParseFloat(text, 64)
	if inRange := cores >= 0 && cores <= math.MaxInt32; err != nil || !inRange {
		return 0, errors.New("give a number of cores, such as 16 or 0.5")
	}
	return int64(math.Round(cores * 1000)), nil
}

func parseCount(text string) (int64, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, errors.New("give a whole number, such as 4")
	}
	return int64(n), nil
}

func (a *app) quotaSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "set [NAMESPACE]",
		Short:   "Set some bounds of a quota, and leave the others; 0 allows none",
		Example: "  berth quota set team --cpu 16 --memory 64G --gpus 0",
		Args:    argCount(0, 1),
	}
	set := &berthv1.Amounts{}
	flag := func(name, usage string, bound **int64, parse func(string) (int64, error)) {
		cmd.Flags().Func(name, usage, func(text string) error {
			amount, err := parse(text)
			*bound = &amount
			return err
		})
	}
	flag("cpu", "`cores`, such as 16 or 0.5", &set.CpuMillis, parseCores)
	flag("memory", "a `size`, such as 64G", &set.MemoryBytes, jobspec.ParseSize)
	flag("disk", "a `size`, such as 500G", &set.DiskBytes, jobspec.ParseSize)
	flag("gpus", "a `number` of GPUs", &set.Gpus, parseCount)
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, args []string) error {
		if newAmountsView(set) == (amountsView{}) {
			return usageError(cmd, errors.New("give a bound: --cpu, --memory, --disk or --gpus"))
		}
		return a.updateQuota(ctx, c, &berthv1.UpdateQuotaRequest{Name: optionalArg(args), Set: set})
	})
	return cmd
}

func (a *app) quotaUnsetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unset [NAMESPACE]", Short: "Lift all bounds of a quota, or those that flags pick", Args: argCount(0, 1)}
	bounds := []string{"cpu", "memory", "disk", "gpus"}
	for _, bound := range bounds {
		cmd.Flags().Bool(bound, false, "lift the bound on "+bound)
	}
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, args []string) error {
		request, all := &berthv1.UpdateQuotaRequest{Name: optionalArg(args)}, true
		for _, bound := range bounds {
			all = all && !cmd.Flags().Changed(bound)
			if picked, _ := cmd.Flags().GetBool(bound); picked {
				request.Lift = append(request.Lift, bound)
			}
		}
		if all {
			request.Lift = bounds
		}
		return a.updateQuota(ctx, c, request)
	})
	return cmd
}

func (a *app) updateQuota(ctx context.Context, c *client.Client, request *berthv1.UpdateQuotaRequest) error {
	updated, err := c.Namespaces.UpdateQuota(ctx, request)
	if err != nil {
		return err
	}
	return writeTable(a.Stdout, quotaRows([]namespaceView{newNamespaceView(updated.GetNamespace())}))
}

type quotaEventView struct {
	ID        string      `json:"id"`
	Time      time.Time   `json:"time"`
	Requested amountsView `json:"requested"`
	Used      amountsView `json:"used"`
	Quota     amountsView `json:"quota"`
	Message   string      `json:"message"`
}

func (a *app) quotaEventsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "events [NAMESPACE]", Short: "List what a quota has refused, newest first", Args: argCount(0, 1)}
	asJSON, limit := addOutputFlag(cmd), addLimitFlag(cmd)
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, args []string) error {
		request := &berthv1.ListQuotaEventsRequest{Name: optionalArg(args), PageSize: limit.pageSize()}
		events, err := newest(a, limit, client.Pages(ctx, c.Namespaces.ListQuotaEvents, request), (*berthv1.ListQuotaEventsResponse).GetEvents)
		if err != nil {
			return err
		}
		views, rows := []quotaEventView{}, [][]string{{"TIME", "REFUSAL"}}
		for _, e := range events {
			v := quotaEventView{e.GetId(), e.GetTime().AsTime(), newAmountsView(e.GetRequested()), newAmountsView(e.GetUsed()), newAmountsView(e.GetQuota()), e.GetMessage()}
			views, rows = append(views, v), append(rows, []string{v.Time.Format(time.RFC3339), v.Message})
		}
		return writeView(a.Stdout, *asJSON, views, rows)
	})
	return cmd
}
