package gpu

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	cdispec "tags.cncf.io/container-device-interface/specs-go"
)

// nvidia begins the CDI names of NVIDIA's cards.
const nvidia = "nvidia.com/gpu="

// namesOf returns the names that nvidia-ctk can give a card. The UUID is first,
// as it alone stays with the card. WSL has nothing but "all".
func namesOf(card reportedCard, index, cards int) []string {
	names := []string{nvidia + card.UUID, fmt.Sprint(nvidia, index), fmt.Sprint(nvidia, "gpu", index)}
	if cards == 1 {
		names = append(names, nvidia+"all")
	}
	return names
}

// synonyms returns the names of a device and of all that give a container the
// same, in the order of namesOf.
func synonyms(specs *cdi.Cache, name string) []string {
	gives := essence(specs.GetDevice(name))
	names := slices.DeleteFunc(specs.ListDevices(), func(other string) bool {
		return other != name && (gives == nil || !slices.Equal(gives, essence(specs.GetDevice(other))))
	})
	rank := func(name string) int {
		switch {
		case strings.HasPrefix(name, nvidia+uuidPrefix):
			return 0
		case name == nvidia+"all":
			return 2
		case strings.HasPrefix(name, nvidia):
			return 1
		}
		return 3
	}
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
	return names
}

func essence(device *cdi.Device) []string {
	parts := append([]string(nil), device.ContainerEdits.Env...)
	for _, node := range device.ContainerEdits.DeviceNodes {
		parts = append(parts, hostPath(node)+":"+node.Path)
	}
	slices.Sort(parts)
	return parts
}

func hostPath(node *cdispec.DeviceNode) string { return cmp.Or(node.HostPath, node.Path) }

// outdated says how a device disagrees with the machine, as it does after an
// upgrade of the driver or a change of cards. minor is the card's, if known.
func outdated(device *cdi.Device, minor string) string {
	for _, node := range device.ContainerEdits.DeviceNodes {
		if n, ok := strings.CutPrefix(node.Path, "/dev/nvidia"); ok && isIndex(n) && isIndex(minor) && n != minor {
			return fmt.Sprintf("it has %s for the card that is now /dev/nvidia%s", node.Path, minor)
		}
	}
	for _, edits := range []cdispec.ContainerEdits{device.ContainerEdits, device.GetSpec().ContainerEdits} {
		var files []string
		for _, node := range edits.DeviceNodes {
			var stat unix.Stat_t
			if node.Major != 0 && unix.Stat(hostPath(node), &stat) == nil && stat.Rdev != unix.Mkdev(uint32(node.Major), uint32(node.Minor)) {
				return hostPath(node) + " has another device number now"
			}
			if node.Major == 0 || node.Type == "" { // else the node is made from the spec alone
				files = append(files, hostPath(node))
			}
		}
		for _, mount := range edits.Mounts {
			if mount.Type == "" || mount.Type == "bind" {
				files = append(files, mount.HostPath)
			}
		}
		for _, hook := range edits.Hooks {
			files = append(files, hook.Path)
		}
		for _, file := range files {
			if _, err := os.Stat(file); err != nil {
				return file + " is missing"
			}
		}
	}
	return ""
}
