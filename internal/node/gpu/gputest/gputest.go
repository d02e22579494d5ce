// Package gputest stands in for NVIDIA's driver and toolkit. Its cards are
// character devices with no driver, so opening one that is allowed fails with
// ENXIO, and one that is not with EPERM.
package gputest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	cdi "tags.cncf.io/container-device-interface/specs-go"
)

const (
	// Major is a device number that Linux keeps for experiments.
	Major = 120
	// Library is where a container finds the driver's stand-in library.
	Library      = "/usr/lib/libcuda.so.1"
	controlMinor = 255
)

// A Card is /dev/nvidia<Minor>.
type Card struct {
	Minor int
	// MiB is its memory; zero is reported as "N/A".
	MiB int
	MIG bool
}

// UUID returns the card's UUID.
func (c Card) UUID() string { return fmt.Sprintf("GPU-%08d-0000-0000-0000-000000000000", c.Minor) }

// ID returns the CDI name that Berth prefers for the card.
func (c Card) ID() string { return "nvidia.com/gpu=" + c.UUID() }

// A Naming is a way in which nvidia-ctk names a card.
type Naming func(index int, c Card) string

// ByIndex is a Naming.
func ByIndex(index int, _ Card) string { return fmt.Sprint(index) }

// ByUUID is a Naming.
func ByUUID(_ int, c Card) string { return c.UUID() }

// A Machine has its cards in the order of their indexes.
type Machine struct {
	// Dir gets nvidia-smi, and the directories cdi and dev.
	Dir   string
	CUDA  string
	Cards []Card
}

// SpecDir returns the directory of the CDI spec.
func (m Machine) SpecDir() string { return filepath.Join(m.Dir, "cdi") }

// Install writes nvidia-smi, and the spec with nvidia-ctk's default names.
func (m Machine) Install(t testing.TB) {
	t.Helper()
	m.WriteSMI(t, m.Report())
	m.WriteSpec(t, m.Spec(ByIndex, ByUUID))
}

// Report returns a part of what `nvidia-smi -q -x` prints.
func (m Machine) Report() string {
	var text strings.Builder
	fmt.Fprintf(&text, `<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
	<cuda_version>%s</cuda_version>
	<attached_gpus>%d</attached_gpus>
`, cmp.Or(m.CUDA, "N/A"), len(m.Cards))
	for i, c := range m.Cards {
		mig, instances, memory := "N/A", "None", "N/A"
		if c.MIG {
			mig, instances = "Enabled", "<mig_device><index>0</index><fb_memory_usage><total>4864 MiB</total></fb_memory_usage></mig_device>"
		}
		if c.MiB > 0 {
			memory = fmt.Sprint(c.MiB, " MiB")
		}
		fmt.Fprintf(&text, `	<gpu id="00000000:%02X:00.0">
		<product_name>Stand-in</product_name>
		<mig_mode><current_mig>%s</current_mig><pending_mig>%[2]s</pending_mig></mig_mode>
		<mig_devices>%s</mig_devices>
		<uuid>%s</uuid>
		<minor_number>%d</minor_number>
		<fb_memory_usage><total>%s</total><used>1 MiB</used></fb_memory_usage>
		<bar1_memory_usage><total>256 MiB</total></bar1_memory_usage>
	</gpu>
`, i+1, mig, instances, c.UUID(), c.Minor, memory)
	}
	return text.String() + "</nvidia_smi_log>\n"
}

// WriteSMI writes an nvidia-smi that gives this report.
func (m Machine) WriteSMI(t testing.TB, report string) {
	t.Helper()
	m.WriteScript(t, "nvidia-smi", "[ \"$*\" = '-q -x' ] || exit 2\ncat <<'END'\n"+report+"END\n")
}

// WriteScript writes a shell script into Dir.
func (m Machine) WriteScript(t testing.TB, name, script string) {
	t.Helper()
	// A fork would share the descriptor, and keep the script from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(t, os.WriteFile(filepath.Join(m.Dir, name), []byte("#!/bin/sh\n"+script), 0o755))
}

// Spec returns a spec of the shape that nvidia-ctk writes: a device for each card
// and naming, one for all, and common edits. Its hook makes /hooked in the container.
func (m Machine) Spec(namings ...Naming) cdi.Spec {
	spec := cdi.Spec{Version: "0.5.0", Kind: "nvidia.com/gpu", ContainerEdits: cdi.ContainerEdits{
		Env:         []string{"NVIDIA_VISIBLE_DEVICES=void"},
		DeviceNodes: []*cdi.DeviceNode{m.node("nvidiactl", controlMinor)},
		Mounts: []*cdi.Mount{{
			HostPath: filepath.Join(m.Dir, filepath.Base(Library)), ContainerPath: Library, Options: []string{"ro", "nosuid", "nodev", "rbind", "rprivate"},
		}},
		Hooks: []*cdi.Hook{{HookName: "createContainer", Path: "/bin/sh", Args: []string{
			"sh", "-c", `: >"$(/bin/sed -n 's/.*"bundle": *"\([^"]*\)".*/\1/p')/rootfs/hooked"`,
		}}},
	}}
	all := cdi.Device{Name: "all"}
	for i, c := range m.Cards {
		edits := cdi.ContainerEdits{DeviceNodes: []*cdi.DeviceNode{m.node(fmt.Sprint("nvidia", c.Minor), c.Minor)}}
		for _, name := range namings {
			spec.Devices = append(spec.Devices, cdi.Device{Name: name(i, c), ContainerEdits: edits})
		}
		all.ContainerEdits.DeviceNodes = append(all.ContainerEdits.DeviceNodes, edits.DeviceNodes...)
	}
	spec.Devices = append(spec.Devices, all)
	return spec
}

func (m Machine) node(name string, minor int) *cdi.DeviceNode {
	return &cdi.DeviceNode{Path: "/dev/" + name, HostPath: filepath.Join(m.Dir, "dev", name), Type: "c", Major: Major, Minor: int64(minor)}
}

// WriteSpec writes a spec, in a file named for its vendor, and the library.
func (m Machine) WriteSpec(t testing.TB, spec cdi.Spec) {
	t.Helper()
	text, err := json.Marshal(spec)
	check(t, err)
	vendor, _, _ := strings.Cut(spec.Kind, ".")
	check(t, os.MkdirAll(m.SpecDir(), 0o755))
	check(t, os.WriteFile(filepath.Join(m.SpecDir(), vendor+".json"), text, 0o644))
	check(t, os.WriteFile(filepath.Join(m.Dir, filepath.Base(Library)), []byte("driver\n"), 0o644))
}

// MakeNodes makes the cards' device nodes on the host. It needs root.
func (m Machine) MakeNodes(t testing.TB) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Join(m.Dir, "dev"), 0o755))
	spec := m.Spec()
	for _, node := range append(spec.Devices[0].ContainerEdits.DeviceNodes, spec.ContainerEdits.DeviceNodes...) {
		check(t, unix.Mknod(node.HostPath, unix.S_IFCHR, int(unix.Mkdev(Major, uint32(node.Minor)))))
		check(t, os.Chmod(node.HostPath, 0o666))
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
