package e2e

import (
	"testing"
)

// touchMemory needs 128 MiB at once.
const touchMemory = "dd if=/dev/zero of=/dev/null bs=128M count=1"

func TestCPULimitThrottles(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	// The first of each pair of paths is cgroup v2's.
	b.sh(`cd /sys/fs/cgroup; until grep -qs '^nr_throttled [1-9]' cpu.stat cpu/cpu.stat; do :; done
		cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | cut -d' ' -f1`, "--cpu", "0.05").exits(0).prints("5000\n")
}

func TestPIDLimitStopsForks(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	const forks = "for i in $(seq 60); do sleep 900 & done"
	b.sh(forks, "--pids", "20").exits(2).says("can't fork")
	b.sh(forks, "--pids", "100").exits(0)
}

func TestLimitsComeFromTheOpTheFileOrAFlag(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	file := b.fileWith(meta(fields{"memory": "32M", "ops": fields{"roomy": fields{"memory": "256M"}}}), task("tight", touchMemory), task("roomy", touchMemory))
	equal(t, "flow", b.flow(137, file).statuses(), "success: tight=failed roomy=success")
	equal(t, "flow with --memory", b.flow(137, file, "--memory", "48M").statuses(), "success: tight=failed roomy=failed")
}

func TestOutOfMemoryIsNamedWithTheLimit(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	var ids []string
	for range 50 {
		ids = append(ids, b.detach(touchMemory, "--memory", "32M"))
	}
	for _, id := range ids {
		b.do("job", "wait", id).exits(137).says("out of memory", "32 MiB")
	}
	equal(t, "OOMKilled", b.result(ids[0]).OpStates[0].Diagnostics.State.OOMKilled, true)
	b.sh(touchMemory, "--memory", "32M").exits(137).says("out of memory", "--memory")

	for script, code := range map[string]int{"exit 137": 137, touchMemory + "; [ $? = 137 ]": 0} {
		b.sh(script, "--memory", "32M").exits(code)
		equal(t, "out of memory after "+script, b.latest().Ops[0].OutOfMemory, false)
	}
}
