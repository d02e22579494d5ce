package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestConcurrentCommandsStartOneServerAndSaySoOnce(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{cold: true})
	var commands []*process
	for range 6 {
		commands = append(commands, b.start("job", "ls"))
	}
	var said string
	for _, c := range commands {
		said += c.wait().exits(0).stderr
	}
	equal(t, "notices in "+said, strings.Count(said, "started a server"), 1)
	equal(t, "url", b.status().URL, "unix://"+b.home+"/berth.sock")
	socket, err := os.Stat(filepath.Join(b.home, "berth.sock"))
	check(t, err)
	equal(t, "the socket's mode", socket.Mode().Perm(), 0o600)
	b.do("server").exits(1).says("already running", "berth server stop")
}

func TestStoppedServerLeavesTasksToTheNext(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.must("run", "-d", b.file(task("a", gate), task("b", "echo later")))
	running := b.awaitRunning(id, 0)
	b.do("server", "stop").exits(0).says("unfinished")
	b.do("server", "status").exits(1)

	server := b.start("server")
	eventually(t, "the server is ready", func() bool { return b.do("server", "status").code == 0 })
	equal(t, "the server's pid", b.status().PID, server.cmd.Process.Pid)
	equal(t, "the task's pid", b.awaitRunning(id, 0).PID, running.PID)
	b.release(running)
	b.do("job", "logs", "-f", id).exits(0).prints("b | later\n")
	server.signal(syscall.SIGTERM)
	server.wait().exits(0)
}

func TestServerLeavesWhenIdleButNotWhileAJobRuns(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.detach(gate + "; sleep 2; rm /tmp/released; " + gate)
	running := b.awaitRunning(id, 0)
	b.must("server", "stop")
	b.configure(setup{settings: "idle-exit: 500ms"})
	b.jobs()
	b.configure(setup{})
	pid := b.status().PID

	b.release(running)
	eventually(t, "the task has outlasted several idle spells", func() bool {
		_, err := os.Stat(running.path("/tmp/released"))
		return err != nil
	})
	equal(t, "the server lives while a job runs", alive(pid), true)
	b.release(running)
	awaitExit(t, pid)
	equal(t, "traces of the server", b.nodeTraces(), nil)
	b.do("job", "wait", id).exits(0).says("started a server")
}

func TestServerThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{cold: true, settings: "colour: red"})
	b.sh("true").exits(125).says("settings.yaml", `"colour" is not a setting`)
	b.configure(setup{runtime: "nosuch"})
	b.sh("true").exits(125).says(`"nosuch" is not installed`, "berth doctor")
	equal(t, "traces of the server", b.nodeTraces(), nil)
	b.configure(setup{})
}

func TestHomeMayHaveALongAndOddName(t *testing.T) {
	t.Parallel()
	for _, runtime := range []string{"runc", "crun"} {
		t.Run(runtime, func(t *testing.T) {
			b := newBerthWith(t, setup{runtime: runtime, home: "my state, v2: é/" + strings.Repeat("long ", 40) + "end"})
			b.testExample("pipeline.json")
		})
	}
}

func TestDoctorTriesAContainerAndLeavesNothing(t *testing.T) {
	t.Parallel()
	b := newBerthWith(t, setup{cold: true})
	b.do("doctor").exits(0).shows("runc ran one", "enforces cpu, memory and pids")
	entries, err := os.ReadDir(b.home)
	check(t, err)
	if len(entries) != 1 {
		t.Errorf("the home holds %v, want only the settings", entries)
	}
	equal(t, "processes", b.processesWith("cmdline", "mountinfo"), map[int]string{})
}
