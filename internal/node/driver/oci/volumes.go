package oci

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/node/driver"
	"github.com/berth/berth/internal/node/rootfs"
	"github.com/berth/berth/internal/node/volume"
)

// prepareVolumes returns all that is to be bound into the container. It mounts
// overlays, so it is for the thread that launches the task.
func (d *Driver) prepareVolumes(spec driver.Spec, dir string, root rootfs.Root, user rootfs.User) ([]driver.Volume, error) {
	volumes := slices.Clone(spec.Volumes)
	for i, o := range spec.Overlays {
		scratch := filepath.Join(dir, "overlay"+strconv.Itoa(i))
		if err := os.Mkdir(scratch, 0o700); err != nil {
			return nil, err
		}
		merged, err := rootfs.Mount(scratch, o.Root, o.Layers, d.config.Rootless)
		if err == nil && o.Writable {
			err = os.Chmod(string(merged), 0o777)
		}
		if err != nil {
			return nil, fmt.Errorf("prepare %s: %w", o.Path, err)
		}
		volumes = append(volumes, driver.Volume{Source: string(merged), Path: o.Path, ReadOnly: !o.Writable, AsIs: true})
	}
	overlays := volumes[len(spec.Volumes):]
	for _, path := range spec.ScratchVolumes {
		// A volume of the image's would hide what the job has put there.
		if slices.ContainsFunc(volumes, func(v driver.Volume) bool { return v.Path == path || v.AsIs && strings.HasPrefix(path, v.Path+"/") }) {
			continue
		}
		source, err := volume.Ensure(filepath.Join(dir, "volumes"), path)
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, driver.Volume{Source: source, Path: path})
	}
	for _, v := range volumes {
		if err := fill(v, root, user); err != nil {
			return nil, err
		}
		if err := makeMountPoint(overlays, v); err != nil {
			return nil, err
		}
	}
	return volumes, nil
}

func fill(v driver.Volume, root rootfs.Root, user rootfs.User) error {
	if v.Shared {
		return volume.Share(v.Source, int(user.UID), int(user.GID))
	}
	if v.AsIs {
		return nil
	}
	if err := volume.Seed(v.Source, root, v.Path); err != nil || !v.OpenIfNew {
		return err
	}
	return volume.GiveIfEmpty(v.Source, int(user.UID), int(user.GID))
}

// makeMountPoint does for a volume inside an overlay what the runtime could not
// once that is read-only.
func makeMountPoint(overlays []driver.Volume, v driver.Volume) error {
	for _, o := range overlays {
		inside, nested := strings.CutPrefix(v.Path, o.Path+"/")
		if info, err := os.Stat(v.Source); !nested || err != nil || !info.IsDir() {
			continue
		}
		root, err := os.OpenRoot(o.Source)
		if err != nil {
			return err
		}
		err = root.MkdirAll(inside, 0o755)
		_ = root.Close()
		if err != nil {
			return fmt.Errorf("make the mount point %s: %w", v.Path, err)
		}
	}
	return nil
}
