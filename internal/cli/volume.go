package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

func (a *app) volumeCommand() *cobra.Command {
	return group("volume", "Make, list and remove the volumes and caches that outlive jobs",
		a.volumeCreateCommand(), a.volumeListCommand(), a.volumeGetCommand(), a.volumeRemoveCommand())
}

func (a *app) volumeCreateCommand() *cobra.Command {
	var node string
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make an empty volume, unless it exists",
		Args:  argCount(1, 1),
		RunE: a.calling(func(ctx context.Context, c *client.Client, names []string) error {
			return a.forEach(names, func(name string) (string, error) {
				_, err := c.Files.CreateVolume(ctx, &berthv1.CreateVolumeRequest{Name: name, Node: node})
				return name, err
			})
		}),
	}
	cmd.Flags().StringVar(&node, "node", "", "the `name` of the node to keep it (default: where a job would go now)")
	return cmd
}

type volumeView struct {
	Name      string     `json:"name"`
	CachePath string     `json:"cache_path"`
	SizeBytes int64      `json:"size_bytes"`
	InUse     bool       `json:"in_use"`
	CreatedAt *time.Time `json:"created_at"`
	Node      string     `json:"node"`
	Problem   string     `json:"problem,omitempty"`
}

func newVolumeView(v *berthv1.Volume) volumeView {
	return volumeView{v.GetName(), v.GetCachePath(), v.GetSizeBytes(), v.GetInUse(), optionalTime(v.GetCreatedAt()), v.GetNode(), v.GetProblem()}
}

func (a *app) writeVolumes(volumes ...volumeView) error {
	rows := [][]string{{"NAME", "NODE", "SIZE", "IN USE", "CREATED", "NOTE"}}
	for _, v := range volumes {
		inUse := "no"
		if v.InUse {
			inUse = "yes"
		}
		size, note := formatBytes(v.SizeBytes), v.Problem
		if v.Problem != "" && v.SizeBytes == 0 {
			size = "-"
		} else if v.CachePath != "" {
			note = "cache of " + v.CachePath
		}
		rows = append(rows, []string{v.Name, v.Node, size, inUse, formatAge(v.CreatedAt), note})
	}
	return writeTable(a.Stdout, rows)
}

func (a *app) volumeListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List volumes and caches", Args: argCount(0, 0)}
	asJSON := addOutputFlag(cmd)
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only names")
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, _ []string) error {
		list, err := wholeList(ctx, c.Files.ListVolumes, &berthv1.ListVolumesRequest{})
		if err != nil {
			return err
		}
		views, names := []volumeView{}, ""
		for _, v := range list.GetVolumes() {
			if len(views) == 0 || views[len(views)-1].Name != v.GetName() { // several nodes may have a cache
				names += v.GetName() + "\n"
			}
			views = append(views, newVolumeView(v))
		}
		switch {
		case bool(*asJSON):
			return writeJSON(a.Stdout, views)
		case *quiet:
			_, err := fmt.Fprint(a.Stdout, names)
			return err
		}
		return a.writeVolumes(views...)
	})
	return cmd
}

func (a *app) volumeGetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "get NAME", Short: "Show one volume", Args: argCount(1, 1)}
	asJSON := addOutputFlag(cmd)
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, args []string) error {
		found, err := c.Files.GetVolume(ctx, &berthv1.GetVolumeRequest{Name: args[0]})
		if err != nil {
			return err
		}
		if *asJSON {
			return writeJSON(a.Stdout, newVolumeView(found.GetVolume()))
		}
		return a.writeVolumes(newVolumeView(found.GetVolume()))
	})
	return cmd
}

func (a *app) volumeRemoveCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"remove"},
		Short:   "Remove volumes that no job is using, with all that is in them",
		Args:    argCount(1, -1),
		RunE: a.calling(func(ctx context.Context, c *client.Client, names []string) error {
			return a.forEach(names, func(name string) (string, error) {
				_, err := c.Files.RemoveVolume(ctx, &berthv1.RemoveVolumeRequest{Name: name, Force: force})
				return name, err
			})
		}),
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "forget a volume whose node cannot be reached, and leave its files there")
	return cmd
}
