package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

type dfView struct {
	Server *diskView  `json:"server,omitempty"`
	Nodes  []diskView `json:"nodes"`
}

type diskView struct {
	Node         string        `json:"node,omitempty"`
	Path         string        `json:"path"`
	SizeBytes    int64         `json:"size_bytes"`
	FreeBytes    int64         `json:"free_bytes"`
	ReserveBytes int64         `json:"reserve_bytes"`
	Full         bool          `json:"full"`
	Uses         []diskUseView `json:"uses"`
}

type diskUseView struct {
	Kind   string `json:"kind"`
	Bytes  int64  `json:"bytes"`
	Remote bool   `json:"remote,omitempty"`
}

func newDiskView(u *berthv1.DiskUsage) diskView {
	view := diskView{
		Node: u.GetNode(), Path: u.GetPath(), SizeBytes: u.GetSizeBytes(), FreeBytes: u.GetFreeBytes(), ReserveBytes: u.GetReserveBytes(), Full: u.GetFull(),
	}
	for _, use := range u.GetUses() {
		view.Uses = append(view.Uses, diskUseView{use.GetKind(), use.GetBytes(), use.GetRemote()})
	}
	return view
}

func (a *app) dfCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "df", Short: "Show what takes the room on the server's disk and on the nodes'", Args: argCount(0, 0)}
	asJSON := addOutputFlag(cmd)
	node := cmd.Flags().String("node", "", "show only this `node`")
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, _ []string) error {
		usage, err := c.Server.GetDiskUsage(ctx, &berthv1.GetDiskUsageRequest{Node: *node})
		if err != nil {
			return err
		}
		for _, warning := range usage.GetWarnings() {
			a.console.say("warning: %s", warning)
		}
		view := dfView{Nodes: []diskView{}}
		var all []diskView
		if usage.GetServer() != nil {
			all = append(all, newDiskView(usage.GetServer()))
			view.Server = &all[0]
		}
		for _, n := range usage.GetNodes() {
			view.Nodes = append(view.Nodes, newDiskView(n))
		}
		if *asJSON {
			return writeJSON(a.Stdout, view)
		}
		disks, uses := diskRows(append(all, view.Nodes...))
		if err := writeTable(a.Stdout, disks); err != nil {
			return err
		}
		fmt.Fprintln(a.Stdout)
		return writeTable(a.Stdout, uses)
	})
	return cmd
}

func diskRows(views []diskView) (disks, uses [][]string) {
	remedies := map[string]string{
		"database": "berth job rm", "logs": "berth job rm", "outputs": "berth job rm", "uploads": "berth job rm", "imports": "berth image rm",
		"images": "berth pool prune", "downloads": "berth pool prune", "volumes": "berth volume rm", "jobs": "berth job stop",
	}
	disks, uses = [][]string{{"WHERE", "STATE", "SIZE", "FREE", "RESERVE", "BERTH", "PATH"}}, [][]string{{"WHERE", "WHAT", "SIZE", "FREED BY"}}
	for _, v := range views {
		where, state, own := "server", "ok", int64(0)
		if v.Node != "" {
			where = "node " + v.Node
		}
		if v.Full {
			state = "full"
		}
		for _, use := range v.Uses {
			what := use.Kind + " (blob store)"
			if !use.Remote {
				what, own = use.Kind, own+use.Bytes
			}
			uses = append(uses, []string{where, what, formatBytes(use.Bytes), cmp.Or(remedies[use.Kind], "-")})
		}
		disks = append(disks, []string{where, state, formatBytes(v.SizeBytes), formatBytes(v.FreeBytes), formatBytes(v.ReserveBytes), formatBytes(own), v.Path})
	}
	return disks, uses
}
