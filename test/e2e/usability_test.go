package e2e

import (
	"syscall"
	"testing"
)

func TestWhatFollowsTheCommandsFirstWordIsTheCommands(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.do("run", "--image", busybox, "ls", "-d", "/tmp").exits(0).prints("/tmp\n")
	b.do("run", "--image", busybox, "echo", "a", "--name", "b").exits(0).prints("a --name b\n")
	b.do("run", "echo", "--image", busybox).exits(125).says("put --image before")
}

func TestFlagThatWouldChangeNothingIsRefusedOrWarnedOf(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	file := b.fileWith(fields{
		"meta": fields{"berth": fields{"fail_fast": true}}, "global": fields{"variables": fields{"NAME": "x"}},
	}, task("a", "echo %%global.variables.NAME%%"))
	b.do("run", file, "--timeout", "0").exits(125).says("--timeout must be above zero")
	b.do("run", file, "--fail-fast=false").exits(125).says("meta.berth")
	b.do("run", file, "--var", "NAEM=y").exits(0).says("--var NAEM: no op uses this variable; the file has NAME")
}

func TestFlagThatTakesANumberSaysSo(t *testing.T) {
	t.Parallel()
	b := newCLI(t, setup{})
	for flag, want := range map[string]string{"--gpus=all": "give a whole number", "--retries=9999999999": "out of range", "--fail-fast=yes": "give true or false"} {
		b.do("run", flag, "job.json").exits(125).says(want)
	}
}

func TestValidateWarnsAtItsLineOfWhatRunWouldRefuse(t *testing.T) {
	t.Parallel()
	b := newCLI(t, setup{})
	file := b.write("job.yaml", `version: "0.1"
ops:
  - type: container/run
    id: a
    args:
      image: Busybox
      aliases: a/b
`)
	b.do("validate", file).exits(0).says("job.yaml:6:14: warning: ops[0].args.image: `berth run` will refuse", "job.yaml:7:16: warning: ops[0].args.aliases[0]")
}

func TestOpThatWaitsSaysForWhat(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	probe := fields{"type": "http", "method": "GET", "path": "/", "expected_status": 200, "continuous": false}
	server := task("server", gate).in("g").with("expose", fields{"port": 80, "health_checks": []fields{probe}})
	id := b.must("run", "-d", b.file(server, task("client", "true").in("g", "server"), task("later", "true")))
	b.awaitRunning(id, 0)
	ops := b.job(id).Ops
	equal(t, "reasons", ops[1].Reason+"; "+ops[2].Reason, `waiting for "server" to be ready; waiting for the groups before its own to end`)
	b.must("job", "stop", id)
}

func TestClosingTheTerminalStopsAnAttachedJob(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	cmd := b.command(shell("echo up; sleep 900")...)
	// The tests themselves may run under nohup, which berth would respect.
	cmd.Path, cmd.Args = "/usr/bin/env", append([]string{"env", "--default-signal=HUP", cmd.Path}, cmd.Args[1:]...)
	run := start(t, cmd)
	run.await("up")
	run.signal(syscall.SIGHUP)
	run.wait().exits(130)
}
