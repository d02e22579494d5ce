package e2e

import (
	"os"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
)

// testConfinement wants Docker's defaults.
func (b *berth) testConfinement() {
	b.sh("grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status").exits(0).
		prints("CapEff:\t00000000a80425fb\nCapBnd:\t00000000a80425fb\nNoNewPrivs:\t0\nSeccomp:\t2\n")
	b.sh("unshare -U true").exits(1).says("not permitted") // needs no capability, so this is the filter
	b.sh("mount -t tmpfs none /tmp").exits(1)
	b.sh(`awk '$2 == "/proc/sys" || $2 == "/sys" { print substr($4, 1, 2) }' /proc/mounts; ls /proc/self/fd | wc -l; cat`).
		exits(0).prints("ro\nro\n4\n")
}

func (b *berth) testUsers() {
	program, err := os.ReadFile("/bin/busybox")
	check(b.t, err)
	img := imageWith(b.t, it.Layer{
		it.File("etc/passwd", "root::0:0::/root:/bin/sh\nmiller:x:1500:1600::/home/miller:/bin/sh\n"),
		it.File("etc/group", "root:x:0:\nwheel:x:10:root\nmiller:x:1500:miller\nmill:x:1600:\ngrain:x:1700:miller\n"),
		it.File("bin/su", string(program)).WithMode(0o4755),
	})
	as := func(user, script string) outcome {
		img.Config.User = user
		b.importImage("users", img)
		return b.do("run", "--image", "users", "--", "sh", "-c", script)
	}
	const id = "echo $(id -u) $(id -g) / $(id -G | tr ' ' '\n' | sort -n) / $HOME >/dev/stdout; grep CapEff /proc/self/status"
	const powerless = "CapEff:\t0000000000000000\n"
	as("miller", id).exits(0).prints("1500 1600 / 1500 1600 1700 / /home/miller\n" + powerless)
	as("4242", id).exits(0).prints("4242 0 / 0 / /\n" + powerless)
	as("nosuch", id).exits(2).prints("").says("nosuch")
	as("miller", "/bin/su -c 'id -u'").exits(0).prints("0\n") // a setuid program, as sudo is
}

func TestContainersOnEachRuntime(t *testing.T) {
	t.Parallel()
	for _, runtime := range []string{"runc", "crun"} {
		t.Run(runtime, func(t *testing.T) {
			t.Parallel()
			b := newBerthWith(t, setup{runtime: runtime})
			contains(t, "runtime", b.status().Nodes[0].Runtime, runtime)
			t.Run("confinement", func(t *testing.T) { b.in(t).testConfinement() })
			t.Run("users", func(t *testing.T) { b.in(t).testUsers() })
			t.Run("restarts", func(t *testing.T) { b.in(t).testExample("retries.yaml") })
			t.Run("memory", func(t *testing.T) { b.in(t).sh(touchMemory, "--memory", "32M").exits(137).says("out of memory") })
		})
	}
}

func TestStopSignalReachesTheCommand(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	quitting := imageWith(t)
	quitting.Config.StopSignal = "SIGQUIT"
	b.importImage("quitting", quitting)
	const stay = "; echo up; sleep 900 & wait"
	id := b.must("run", "-d", b.file(
		task("plain", "echo up; exec sleep 900").in("g"),
		task("traps", "trap 'exit 0' TERM"+stay).in("g"),
		task("ignores", "trap '' TERM"+stay).in("g"),
		task("quits", "trap 'exit 33' QUIT"+stay).in("g").with("image", "quitting")))
	for _, name := range []string{"plain", "traps", "ignores", "quits"} {
		eventually(t, name+" is up", func() bool { return b.must("job", "logs", id, name) == "up" })
	}
	b.must("job", "stop", id)
	for i, o := range b.job(id).Ops {
		equal(t, "exit code of "+o.ID, o.ExitCode, new([]int{143, 0, 137, 33}[i]))
	}
}

func TestInitReapsOrphansUnlessTheCommandMustBePID1(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.sh(`for i in $(seq 100); do (true &); done; until set -- /proc/[0-9]*; [ $# = 2 ]; do sleep 0.05; done; [ $$ != 1 ]`).exits(0)
	b.sh("echo $$", "--no-init").exits(0).prints("1\n")
	b.do("run", b.fileWith(meta(fields{"init": false}), task("a", "echo $$"))).exits(0).prints("a | 1\n")
	b.sh("sleep 900 & echo up; exit 4").exits(4).prints("up\n")
}
