package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestResultsUseJavaScriptPatterns(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	f := b.flow(1, b.file(task("a", "echo n=1 n=2; printf n=3; echo e=4 >&2; exit 1").collecting(fields{
		"first": `n=\d`, "groups": `n=(1)(x)?`, "behind": `(?<=n=)\d$`, "none": "zzz", "invalid": `\`,
		"stderr": fields{"regex": "*", "logType": []string{"stderr"}},
	})))
	results := f.OpStates[0].Results
	contains(t, "an invalid pattern's result", fmt.Sprint(results["invalid"]), "SyntaxError")
	delete(results, "invalid")
	equal(t, "results", results, fields{
		"first": []any{"n=1", "n=3"}, "groups": []any{"n=1", "1", nil}, "behind": []any{"2", "3"}, "none": []any{}, "stderr": []any{"e=4"},
	})
}

func TestRunawayPatternIsGivenUp(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	f := b.flow(0, b.file(task("a", "echo "+strings.Repeat("a", 80)+"!").collecting(fields{"slow": `^(a|aa|a{3})+\1$`, "fine": "!"})))
	if _, isText := f.OpStates[0].Results["slow"].(string); !isText {
		t.Errorf("the runaway pattern gave %v, want a text that says why it was given up", f.OpStates[0].Results["slow"])
	}
	equal[any](t, "the other result", f.OpStates[0].Results["fine"], []any{"!"})
}

func TestLiteralsAndMarkersCarryResultsOn(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	source := task("s", `echo w=one; echo w=two; echo port=9000; echo 'ports=[9001]'; echo 'env={"A":"spread"}'; echo 'pairs=[{"key":"B","value":"paired"}]'`).
		collecting(fields{"w": "(?<=w=).*", "port": "(?<=port=).*", "ports": "(?<=ports=).*", "env": "(?<=env=).*", "pairs": "(?<=pairs=).*", "none": "zzz"})
	f := b.flow(0, "--var", "V=flag", b.fileWith(fields{"global": fields{"variables": fields{"V": "file", "W": "%%global.job%%"}}},
		source,
		task("inside", "echo '<%%ops.s.results.w%%> %%ops.s.results.w.1%% 100%%'"),
		task("spliced", []string{"printf", "[%s]", "%%ops.s.results.w%%", "%%ops.s.results.none%%", `{"a":1}`}),
		task("globals", "echo %%global.variables.V%% %%global.variables.W%% %%global.job%% %%globals.host%% %%global.project%% %%ops.s.host%%"),
		task("markers", "echo $A $B").with("env", fields{"A": "own", "__spread__": "%%ops.s.results.env%%", "__pairs__": "%%ops.s.results.pairs%%"}).
			with("entrypoint", []string{"__remove-if-empty__", "%%ops.s.results.none%%"}).
			with("expose", []any{"%%ops.s.results.port%%", fields{"__spread__": "%%ops.s.results.ports%%"}})))
	id := b.latest().ID
	for i, want := range []string{
		"<one two> two 100%%\n", `[one][two][{"a":1}]`, "flag %%global.job%% " + id + " local default " + id + "-0\n", "spread paired\n",
	} {
		equal(t, f.OpStates[i+1].OperationID, f.OpStates[i+1].log("stdout"), want)
	}
}

func TestUnusableLiteralFailsOnlyItsOp(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	f := b.flow(2, b.file(task("a", "echo 70000").collecting(fields{"n": `\d+`}),
		task("beyond", "echo %%ops.a.results.n.5%%"), task("port", "true").with("expose", "%%ops.a.results.n%%"), task("d", "true")))
	equal(t, "flow", f.statuses(), "success: a=success beyond=failed port=failed d=success")
	contains(t, "the failed op's log", f.OpStates[1].log("nodeerr"), "ops.a.results.n.5")
}

func TestFlowStateFollowsAJobUntilItIsStopped(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	id := b.must("run", "-d", b.file(task("a", "echo n=7; sleep 900").in("g").collecting(fields{"n": `\d`}), task("b", "true")))
	b.awaitRunning(id, 0)
	b.awaitLog(id, "n=7")
	f := b.result(id)
	equal(t, "while running", f.statuses(), "running: a=running b=init")
	if a := f.OpStates[0]; a.Group != "g" || a.ProviderID == nil || a.StartTime == nil || a.EndTime != nil || a.ExitCode != nil || f.EndTime != nil {
		t.Errorf("a running op needs its group, provider and start, and no end: %s", b.must("job", "result", id))
	}
	_, err := time.Parse(time.RFC3339Nano, f.OpStates[0].Logs[0].Timestamp)
	check(t, err)
	b.do("job", "result", id).shows(`"providerId":null`, `"exitCode":null`, `"logs":[]`, `"errors":[]`, `"secrets":{}`)

	b.must("job", "stop", id)
	f = b.result(id)
	equal(t, "when stopped", f.statuses(), "stopped: a=stopped b=stopped")
	equal(t, "results of a stopped op", f.OpStates[0].Results, fields{"n": []any{"7"}})
	equal(t, "exit code of an op that never started", f.OpStates[1].ExitCode, new(0))
	equal(t, "jobStopped", f.OpStates[0].Diagnostics.Reason.JobStopped, true)
}

func TestTimeoutIsANormalEndInTheFlowState(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	f := b.flow(124, b.fileWith(meta(fields{"timeout": "1s", "retries": 1}), task("a", "sleep 900"), task("b", "true")))
	equal(t, "flow", f.statuses(), "success: a=success b=success")
	for _, o := range f.OpStates {
		equal(t, o.OperationID+"'s jobExpired", o.Diagnostics.Reason.JobExpired, true)
	}
	equal(t, "state", b.latest().State, "timed-out")
}
