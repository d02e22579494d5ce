package agent

import (
	"context"
	"path/filepath"

	"github.com/berth/berth/internal/disk"
	"github.com/berth/berth/internal/model"
)

// evictionStep is how far beyond the reserve a pull evicts when it gets there.
const evictionStep = 16 << 20

func openGuard(c Config) *disk.Guard {
	return disk.Open(disk.Config{
		Dir: c.Dir, Limits: c.DiskLimits, Log: c.Log,
		Owner: "the node", Remedy: "`berth pool prune`, `berth volume rm` and `berth job stop`",
	})
}

// admitImageData evicts what is spare before it lets a pull fail at the reserve.
func (a *Agent) admitImageData() error {
	if d, err := a.host.Disk.Measure(); err == nil && d.Full {
		a.stock.MakeRoom(context.Background(), d.Reserve-d.Free+evictionStep)
		return a.host.Disk.Admit()
	}
	return nil
}

// DiskUsage implements link.Node.
func (a *Agent) DiskUsage(ctx context.Context) (model.DiskUsage, error) {
	path := func(name string) string { return filepath.Join(filepath.Dir(a.host.Dir), name) }
	return a.host.Disk.Usage(ctx,
		disk.Use(ctx, model.DataImages, path("images")),
		disk.Use(ctx, model.DataDownloads, path("downloads")),
		disk.Use(ctx, model.DataVolumes, path("files")),
		disk.Use(ctx, model.DataJobs, a.host.Dir, path("oci/containers")))
}

// RemoveVolume implements link.Volumes. Setting the volume aside takes a little room.
func (a *Agent) RemoveVolume(ctx context.Context, namespace, name string) error {
	return a.host.Disk.Persist(func() error { return a.Volumes.RemoveVolume(ctx, namespace, name) })
}
