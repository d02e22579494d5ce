package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/node/gpu/gputest"
)

// listCards is a script that prints the cards' device nodes on one line.
const listCards = "echo $(ls /dev | grep '^nvidia[0-9]')"

// newGPUBerth returns an installation whose card i is /dev/nvidia<i> and has so many MiB.
func newGPUBerth(t *testing.T, s setup, mib ...int) (*berth, gputest.Machine) {
	t.Helper()
	s.cold = true
	b := newBerthWith(t, s)
	m := gputest.Machine{Dir: b.dir, CUDA: "13.0"}
	for i, size := range mib {
		m.Cards = append(m.Cards, gputest.Card{Minor: i, MiB: size})
	}
	m.Install(t)
	m.MakeNodes(t)
	b.configureGPUs(s, m)
	b.importImage(busybox, imageWith(t))
	return b, m
}

func (b *berth) configureGPUs(s setup, m gputest.Machine) {
	s.settings += "\ncdi-dir: " + m.SpecDir()
	b.configure(s)
}

func needing(requirements fields) fields {
	return fields{"meta": fields{"system_requirements": requirements}}
}

func (b *berth) awaitReason(id, reason string) {
	b.t.Helper()
	b.awaitJob(id, fmt.Sprintf("it is queued for %q", reason), func(j jobInfo) bool { return j.State == "queued" && strings.Contains(j.Reason, reason) })
}

func TestHostChoosesWhichGPUToLend(t *testing.T) {
	t.Parallel()
	// A card that the runtime allows answers ENXIO, as it has no driver.
	script := listCards + fmt.Sprintf("; for n in 0 1; do mknod /dev/own$n c %d $n; cat /dev/own$n 2>&1 | sed 's/.*: //'; done", gputest.Major)
	const denied, allowed = "Operation not permitted\n", "No such device or address\n"
	for _, runtime := range []string{"runc", "crun"} {
		t.Run(runtime, func(t *testing.T) {
			b, m := newGPUBerth(t, setup{runtime: runtime, settings: "gpus: [1]"}, 8192, 8192)
			flow := b.flow(0, b.file(
				task("with", script).with("gpu", true).with("env", fields{"NVIDIA_VISIBLE_DEVICES": "all"}),
				task("without", script),
				task("driver", "cat "+gputest.Library+"; ls /dev/nvidiactl /hooked; echo $NVIDIA_VISIBLE_DEVICES").with("gpu", true),
			))
			equal(t, "with a GPU", flow.OpStates[0].log("stdout"), "nvidia1\n"+denied+allowed)
			equal(t, "without", flow.OpStates[1].log("stdout"), "\n"+denied+denied)
			equal(t, "the rest of the spec", flow.OpStates[2].log("stdout"), "driver\n/dev/nvidiactl\n/hooked\nvoid\n")
			ops := b.latest().Ops
			equal(t, "cards", [][]string{ops[0].GPUs, ops[1].GPUs}, [][]string{{m.Cards[1].ID()}, nil})
			b.sh("true", "--gpus", "2", "--queue-timeout", "1ms").exits(124).says("2 asked, 1 in all")
		})
	}
}

func TestCardOfUnknownMemoryServesOnlyJobsThatStateNoVRAM(t *testing.T) {
	t.Parallel()
	b, m := newGPUBerth(t, setup{}, 8192)
	b.must("server", "stop")
	m.WriteSMI(t, strings.NewReplacer("8192 MiB", "N/A", "Stand-in", "").Replace(m.Report()))
	b.sh("true", "--vram", "1G", "--queue-timeout", "1ms").exits(124).says("is unknown")
	b.do("server", "status").exits(0).shows(m.Cards[0].ID() + ": free")
	b.sh(listCards, "--gpus", "1").exits(0).prints("nvidia0\n")
}

func TestOrdinaryUserGetsOnlyTheJobsGPU(t *testing.T) {
	b, _ := newGPUBerth(t, setup{user: newUser(t)}, 8192, 16384)
	b.sh("stat -c '%n %t:%T' /dev/nvidia[0-9]; cat "+gputest.Library, "--vram", "10G").exits(0).
		prints(fmt.Sprintf("/dev/nvidia1 %x:1\ndriver\n", gputest.Major))
}

func TestJobTakesTheFewestCardsThatGiveItsVRAM(t *testing.T) {
	t.Parallel()
	b, _ := newGPUBerth(t, setup{}, 24564, 8192, 24564)
	gpu := func() op { return task("a", listCards).with("gpu", true) }
	for _, c := range []struct {
		want string
		args []string
	}{
		{"nvidia1", []string{b.file(gpu())}},
		{"nvidia0", []string{b.fileWith(needing(fields{"vram_total_mb": 8193, "required_cuda": []string{"12.8", "12.9"}}), gpu())}},
		{"nvidia0", []string{b.fileWith(needing(fields{"required_vram": 24}), gpu())}},
		{"nvidia0 nvidia2", []string{b.fileWith(fields{"meta": fields{"system_resources": fields{"required_vram": 40}}}, gpu())}},
		{"nvidia0 nvidia1 nvidia2", []string{b.file(gpu().with("required_vram", 50))}},
		{"nvidia1", []string{b.file(gpu().with("required_vram", 500)), "--vram", "1G"}},
		{"nvidia0 nvidia1", []string{b.file(task("a", listCards)), "--gpus", "2"}},
	} {
		b.do(append([]string{"run"}, c.args...)...).exits(0).prints("a | " + c.want + "\n")
		b.settle()
	}
}

func TestNoCardIsGivenToTwoJobsAcrossRestarts(t *testing.T) {
	t.Parallel()
	b, m := newGPUBerth(t, setup{}, 8192, 8192)
	hold := func() string { return b.detach(listCards+"; "+gate, "--gpus", "1") }
	first, second, third := hold(), hold(), hold()
	b.awaitLog(first, "nvidia0")
	b.awaitLog(second, "nvidia1")
	b.awaitReason(third, "1 GPU asked, 0 free")
	b.sh("echo passed").exits(0).prints("passed\n")

	b.killServer()
	m.WriteSpec(t, m.Spec(gputest.ByIndex)) // the cards now have other names
	b.awaitReason(third, "0 free")
	b.do("server", "status").exits(0).shows("13.0", "nvidia.com/gpu=0, Stand-in, 8 GiB: "+first, "nvidia.com/gpu=1, Stand-in, 8 GiB: "+second)

	b.release(b.awaitRunning(second, 0))
	b.awaitLog(third, "nvidia1")
	for _, id := range []string{first, third} {
		b.release(b.awaitRunning(id, 0))
		b.do("job", "wait", id).exits(0)
	}
}

func TestJobThatNoMachineSatisfiesSaysSoAndCanGiveUp(t *testing.T) {
	t.Parallel()
	b, _ := newGPUBerth(t, setup{}, 8192)
	gpu := task("a", "true").with("gpu", true)
	for reason, file := range map[string]string{
		"976.6 GiB asked, at most 8 GiB":        b.fileWith(needing(fields{"vram_total_mb": 999999}), task("a", "true")),
		"CUDA 13.1 (the driver goes up to 13.0": b.fileWith(needing(fields{"required_cuda": []string{"13.1"}}), gpu),
		"trusted execution environment SEV-SNP": b.file(task("a", "true").with("trusted_execution_env", "SEV-SNP")),
	} {
		id := b.must("run", "-d", file)
		b.awaitReason(id, reason)
		b.do("run", file, "--queue-timeout", "1ms").exits(124).says("gave up after 1ms", reason)
		b.do("run", b.file(gpu)).exits(0)
		b.must("job", "stop", id)
	}
}

func TestWaitForAGPUDoesNotUseUpTheRunTime(t *testing.T) {
	t.Parallel()
	b, _ := newGPUBerth(t, setup{}, 8192)
	holder := b.detach(gate, "--gpus", "1")
	waiter := b.detach("sleep 900", "--gpus", "1", "--timeout", "1s")
	// This one has come later, and outlasts the waiter's timeout.
	b.sh("true", "--gpus", "1", "--queue-timeout", "1100ms").exits(124).says("too few free GPUs")
	b.awaitReason(waiter, "0 free")
	b.release(b.awaitRunning(holder, 0))
	b.do("job", "wait", waiter).exits(124)
	if j := b.job(waiter); j.EndedAt.Sub(j.StartedAt) < time.Second {
		t.Errorf("the job was placed at %s and ended at %s", j.StartedAt, j.EndedAt)
	}
}

func TestDoctorNamesTheRemedyAndTheWaitingJobThenRuns(t *testing.T) {
	t.Parallel()
	b, m := newGPUBerth(t, setup{}, 8192)
	b.do("doctor").exits(0).shows(m.Cards[0].ID() + ": Stand-in, 8 GiB, CUDA 13.0")

	check(t, os.Remove(filepath.Join(m.SpecDir(), "nvidia.json")))
	b.sh("true", "--gpus", "1").exits(2).says("no CDI spec has "+m.Cards[0].ID(), "berth doctor")
	b.must("server", "stop")
	id := b.detach(listCards, "--gpus", "1")
	b.awaitReason(id, "no node offers a GPU")
	b.do("doctor").exits(0).shows("card 0 (Stand-in) is not offered", "nvidia-ctk cdi generate --output="+m.SpecDir())

	m.Install(t)
	b.must("server", "stop")
	b.do("job", "wait", id).exits(0)
	equal(t, "cards", b.must("job", "logs", id), "nvidia0")

	b.must("server", "stop")
	b.configureGPUs(setup{settings: "gpus: second"}, m)
	b.sh("true").exits(125).says(`gpus must be`, `not "second"`)
	b.do("doctor").exits(1).shows(`not "second"`)
	b.configureGPUs(setup{}, m)
}
