package e2e

import (
	"strings"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
)

func TestGroupsRunInTurnAndTheirOpsTogether(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.must("run", "-d", b.file(task("a", gate).in("first"), task("later", "true").in("second"), task("b", gate+"; exit 3").in("first")))
	first, second := b.awaitRunning(id, 0), b.awaitRunning(id, 2)
	b.release(second)
	j := b.awaitJob(id, "b has ended", func(j jobInfo) bool { return j.Ops[2].ExitCode != nil })
	equal(t, "while a runs", j.states(), "a=running later=pending b=failed")
	b.release(first)
	b.do("job", "wait", id).exits(3)
	equal(t, "a failed op stops nothing", b.result(id).statuses(), "success: a=success later=success b=failed")
}

func TestOpStartsOnceWhenAllItsDependenciesHaveStarted(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.must("run", "-d", b.file(task("a", gate).in("g").with("expose", 80), task("b", gate).in("g"), task("c", "echo ran").in("g", "a", "b")))
	j := b.awaitJob(id, "c has ended", func(j jobInfo) bool { return j.Ops[2].ExitCode != nil })
	equal(t, "ops", j.states(), "a=running b=running c=succeeded")
	b.do("job", "logs", id, "c").exits(0).prints("ran\n")
}

// webSocketServer answers one handshake, and sends the message in /tmp/message.
const webSocketServer = `#!/bin/sh
while read -r name value && [ ${#name} -gt 1 ]; do
	case $name in [Ss]ec-[Ww]eb[Ss]ocket-[Kk]ey:) key=${value%?} ;; esac
done
accept=$(printf %s258EAFA5-E914-47DA-95CA-C5AB0DC85B11 "$key" | sha1sum | cut -c-40 | xxd -r -p | base64)
printf 'HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n' "$accept"
printf '\201\004%s' "$(cat /tmp/message)"
`

func TestHealthChecksHoldDependentsBack(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.importImage("servers", imageWith(t, it.Layer{it.File("bin/websocket", webSocketServer).WithMode(0o755)}))
	for name, c := range map[string]struct {
		script, reason string
		check          fields
	}{
		"http": {
			"httpd -p 8080 -h /tmp; " + gate + "; sleep 900", "404",
			fields{"type": "http", "method": "GET", "path": "/released", "expected_status": 200, "continuous": false},
		},
		"nothing listens": {
			gate + "; httpd -f -p 8080 -h /tmp", "nothing listens",
			fields{"type": "http", "method": "GET", "path": "/released", "expected_status": 200, "continuous": true},
		},
		"websocket": {
			"echo cold >/tmp/message; nc -ll -p 8080 -e websocket & " + gate + "; echo warm >/tmp/message; wait", "expected text",
			fields{"type": "websocket", "expected_response": "warm", "continuous": false},
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := b.in(t)
			server := task("server", c.script).in("g").with("image", "servers").with("expose", []fields{{"port": 8080, "health_checks": []fields{c.check}}})
			id := b.must("run", "-d", b.file(server, task("client", "true").in("g", "server")))
			j := b.awaitJob(id, "the check has failed with "+c.reason, func(j jobInfo) bool { return strings.Contains(j.Ops[0].Reason, c.reason) })
			equal(t, "before the check passes", j.states(), "server=running client=pending")
			b.release(j.Ops[0])
			j = b.awaitJob(id, "the client has run", func(j jobInfo) bool { return j.Ops[1].State == "succeeded" })
			equal(t, "the server is ready", j.Ops[0].Ready, true)
		})
	}
}

func TestDependentsOfAnOpThatWasNeverReadyAreSkipped(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	never := []fields{{"port": 80, "health_checks": []fields{{"type": "websocket", "expected_response": "x", "continuous": false}}}}
	f := b.flow(9, b.file(task("a", "exit 9").in("g").with("expose", never), task("b", "true").in("g", "a"), task("c", "true").in("g", "b"), task("d", "true")))
	equal(t, "flow", f.statuses(), "success: a=failed b=init c=init d=success")
	contains(t, "b's reason", b.latest().Ops[1].Reason, `"a" ended without being ready`)
}

func TestSidecarStopsWithItsDependencyAndIsNoFailure(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.must("run", "-d", b.file(task("main", gate).in("g"), task("side", "sleep 900").in("g", "main").sidecar(), task("next", "true")))
	b.awaitRunning(id, 1)
	b.release(b.awaitRunning(id, 0))
	b.do("job", "wait", id).exits(0)
	equal(t, "flow", b.result(id).statuses(), "success: main=success side=stopped next=success")
}

func TestGlobalFillsInWhatAnOpLeavesOut(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	show := []string{`echo "$A $B $PWD $NOSANA_ID"`}
	global := fields{"env": fields{"A": "global", "B": "%%global.job%%"}, "work_dir": "/tmp", "entrypoint": []string{"sh", "-c"}}
	f := b.flow(0, b.fileWith(fields{"global": global},
		task("inherits", show),
		task("own", show).with("env", fields{"A": "$own", "NOSANA_ID": "mine"}).with("work_dir", "/made"),
		task("entry", []string{"a  b"}).with("entrypoint", "echo")))
	id := b.latest().ID
	for i, want := range []string{"global %%global.job%% /tmp " + id, "$own %%global.job%% /made " + id, "a  b"} {
		equal(t, f.OpStates[i].OperationID, f.OpStates[i].log("stdout"), want+"\n")
	}
}

func TestVolumeIsSeededFromTheImageAndSharedWithinOneJob(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.importImage("seeded", imageWith(t, it.Layer{it.Dir("data").WithOwner(7, 8).WithMode(0o750), it.File("data/list", "seed\n")}))
	file := b.file(
		task("a", "echo a >>/data/list; touch /own").with("image", "seeded").mounting("v", "/data"),
		task("b", "echo b >>/data/list; ! test -e /own").with("image", "seeded").mounting("v", "/data"),
		task("c", "stat -c '%u:%g %a' /other; cat /other/list").mounting("v", "/other"),
		task("d", "ls /other").mounting("w", "/other"))
	for range 2 {
		b.do("run", file).exits(0).prints("c | 7:8 750\nc | seed\nc | a\nc | b\n")
	}
}

func TestRestartPolicies(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	const count = "echo >>/runs; runs=$(wc -l </runs); echo run $runs; "
	f := b.flow(4, b.file(
		task("no", count+"exit 4").with("restart_policy", "no"),
		task("until-well", count+"[ $runs = 3 ]").with("restart_policy", "on-failure"),
		task("gives-up", count+"exit 5").with("restart_policy", fields{"policy": "on-failure", "restart_tries": 1})))
	equal(t, "flow", f.statuses(), "success: no=failed until-well=success gives-up=failed")
	for i, want := range []string{"run 1\n", "run 1\nrun 2\nrun 3\n", "run 1\nrun 2\n"} {
		o := f.OpStates[i]
		equal(t, o.OperationID, o.log("stdout"), want)
		equal(t, o.OperationID+"'s restarts", o.Diagnostics.State.RestartCount, strings.Count(want, "\n")-1)
	}
	id := b.must("run", "-d", b.file(task("always", count).with("restart_policy", "always")))
	b.awaitLog(id, "run 3")
	b.must("job", "stop", id)
	equal(t, "flow", b.result(id).statuses(), "stopped: always=stopped")
}

func TestFailFastEndsTheJobAtItsFirstFailure(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	ops := []op{task("slow", "sleep 900").in("g"), task("bad", "exit 8").in("g", "slow"), task("later", "true")}
	for _, args := range [][]string{{b.file(ops...), "--fail-fast"}, {b.fileWith(meta(fields{"fail_fast": true}), ops...)}} {
		equal(t, "flow", b.flow(8, args...).statuses(), "success: slow=stopped bad=failed later=stopped")
	}
}

func TestRetriesRunAFailedJobAfresh(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	failing := task("a", "echo x >>/v/runs; wc -l </v/runs; exit 6").mounting("v", "/v")
	b.do("run", b.fileWith(meta(fields{"retries": 2}), failing)).exits(6).prints("a | 1\na | 1\na | 1\n").says("attempt 2 of 3 failed")
	equal(t, "attempts", b.latest().Attempts, 3)

	id := b.detach("echo up; "+gate+"; exit $(cat /tmp/code || echo 1)", "--retries", "5")
	b.release(b.awaitRunning(id, 0))
	second := b.awaitJob(id, "the second attempt runs", func(j jobInfo) bool { return j.Attempts == 2 && j.Ops[0].State == "running" }).Ops[0]
	b.put(second, "/tmp/code", "0")
	b.release(second)
	b.do("job", "wait", id).exits(0)
	equal(t, "attempts", b.job(id).Attempts, 2)
	b.do("job", "logs", "--attempt", "1", id).exits(0).prints("up\n").says("/tmp/code")
}
