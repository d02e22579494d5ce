package oci

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"
)

// injectDevices applies what the CDI specs say of the devices. It reads the specs
// each time, as an upgrade of a driver rewrites them.
func (d *Driver) injectDevices(spec *specs.Spec, names []string) error {
	if len(names) == 0 {
		return nil
	}
	const remedy = "`berth doctor` names the remedy"
	cache, err := cdi.NewCache(cdi.WithSpecDirs(d.config.SpecDirs...), cdi.WithAutoRefresh(false))
	if err != nil {
		return fmt.Errorf("read the CDI specs: %w", err)
	}
	if missing, err := cache.InjectDevices(spec, names...); len(missing) > 0 {
		return fmt.Errorf("no CDI spec has %s any more; %s", strings.Join(missing, " or "), remedy)
	} else if err != nil {
		return fmt.Errorf("%w; %s", err, remedy)
	}
	if d.config.Rootless {
		d.bindDevices(spec, cache, names)
	}
	return nil
}

// bindDevices mounts the host's device nodes, as a user namespace can neither
// make nodes nor set rules for them. A runtime would do so too, but it looks for
// each at its path in the container.
func (d *Driver) bindDevices(spec *specs.Spec, cache *cdi.Cache, names []string) {
	sources := map[string]string{}
	for _, name := range names {
		device := cache.GetDevice(name)
		for _, node := range slices.Concat(device.GetSpec().ContainerEdits.DeviceNodes, device.ContainerEdits.DeviceNodes) {
			sources[node.Path] = cmp.Or(node.HostPath, node.Path)
		}
	}
	for _, node := range spec.Linux.Devices {
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: sources[node.Path], Destination: node.Path, Options: []string{"bind"}})
	}
	spec.Linux.Devices = nil
	if d.cgroup.Path == "" {
		spec.Linux.Resources = nil
	} else {
		spec.Linux.Resources.Devices = nil
	}
}
