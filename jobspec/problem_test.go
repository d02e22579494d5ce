package jobspec_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/jobspec"
)

var strict = jobspec.Options{Strict: true}

func TestAllProblemsComeAtOnceInOrder(t *testing.T) {
	const file = `{
  "version": 0.1,
  "ops": [
    {"id": "é.a", "type": "container/run", "args": {"imgae": "x", "expose": [80, 0],}},
    {"id": "b", "type": "container/run", "args": {}, "execution": {"depends_on": ["c"]}}
  ]
}`
	want := `2:14: version: must be a string, not a number; put quotes around it
4:53: ops[0].args.imgae: unknown key; did you mean "image"?
4:82: ops[0].args.expose[1]: must be a whole number from 1 to 65535
4:84: ops[0].args: JSON allows no trailing comma before }; remove it
5:50: ops[1].args.image: missing; this key is required
5:83: ops[1].execution.depends_on[0]: no op has the id "c"; did you mean "b"?`
	_, problems := jobspec.Parse([]byte(file), jobspec.Options{})
	if diff := cmp.Diff(want, problems.Err().Error()); diff != "" {
		t.Errorf("errors (-want +got):\n%s", diff)
	}
	if w := problems.Warnings(); len(w) != 1 || w[0].Path != "ops[0].id" || w.Err() != nil {
		t.Errorf("warnings = %v, want one about the id", w)
	}
}

func TestErrorsInBothModes(t *testing.T) {
	after := func(ids string) string { return `"execution":{"depends_on":[` + ids + `]}` }
	check := func(fields string) string {
		return withArgs(`"expose":{"port":80,"health_checks":[{"continuous":false,` + fields + `}]}`)
	}
	for _, tc := range []struct{ file, want string }{
		{`{"ops":[]}`, "1:1: version: missing"},
		{`{"version":"1","ops":{}}`, "ops: must be a list, not an object"},
		{`{"version":"1","ops":[],"global":{"cmd":"x"}}`, "global.cmd: unknown key here; it belongs in the args"},
		{`{"version":"1","ops":[],"meta":{"system_resources":{"a":[]}}}`, "must be a string or a number"},
		{`{"version":"1","ops":[],"logistics":{"send":{"type":"api-listen"}}}`, "logistics.send.args: missing"},
		{withOps(`{"type":"container/rn","id":"a","args":{}}`), `did you mean "container/run"?`},
		{withOps(`{"type":"vm/run","id":"a","args":{"image":"x","volumes":[]}}`), "args.volumes: unknown key"},
		{withOps(op("a b", "", "")), `no spaces; write "a-b"`},
		{withOps(op("a", "", `"depends_on":[]`)), "belongs in an op's execution"},
		{withOps(op("a", "", `"execution":{"stop_if_dependent_stops":false}`)), "needs depends_on"},
		{withOps(op("a", "", `"results":{"r":{"regex":"x","logType":[]}}`)), "at least one"},
		{withOps(op("a", "", `"results":{"r":{"regex":"x","logType":["stdout","stdout"]}}`)), "logType[1]: stdout is listed twice"},
		{withOps(op("a", "", `"results":{"a.b":1}`)), `results["a.b"]: must be a string or an object`},
		{withArgs(`"command":"x"`), `did you mean "cmd"?`},
		{withArgs(`"workDir":"/"`), `did you mean "work_dir"?`},
		{withArgs(`"memory":"1G"`), "belongs in meta.berth"},
		{withArgs(`"zebra":1`), "the keys here are image, cmd"},
		{withArgs(`"cmd":["sleep",1]`), "cmd[1]: must be a string, not a number; put quotes"},
		{withArgs(`"cmd":null`), "give a value or remove it"},
		{withArgs(`"env":["A=b"]`), `write {"NAME": "value"}`},
		{withArgs(`"gpu":"true"`), "write true or false"},
		{withArgs(`"restart_policy":{"policy":"always"}`), "must be one of on-failure"},
		{withArgs(`"volumes":[{"name":"v"}]`), "volumes[0].dest: missing"},
		{withArgs(`"resources":[{"target":"/a"}]`), "resources[0].type: missing"},
		{withArgs(`"resources":[{"type":"S3","target":"/a","url":"u","files":[],"bucket":"b"}]`), "bucket: cannot stand beside files"},
		{withArgs(`"resources":[{"__spread__":"x %%global.job%%"}]`), "must be one literal"},

		{withArgs(`"expose":"80"`), "remove the quotes"},
		{withArgs(`"expose":65536`), "from 1 to 65535"},
		{withArgs(`"expose":80.5`), "whole number"},
		{withArgs(`"expose":"0-5"`), "from 1 to 65535"},
		{withArgs(`"expose":"90-80"`), `write "80-90"`},
		{withArgs(`"expose":[80,{"port":80}]`), "expose[1]: port 80 is already exposed by expose[0]"},
		{withArgs(`"expose":[85,"91-99","80-90"]`), "expose[2]: port 85 is already exposed by expose[0]"},
		{withArgs(`"expose":["80-90","90-99"]`), "port 90 is already"},
		{check(`"type":"http","path":"/","method":"get","expected_status":200`), `did you mean "GET"?`},
		{check(`"type":"websocket"`), "expected_response: missing"},

		{withOps(op("a", "", ""), op("a", "", "")), `ops[1].id: duplicate id "a", first used by ops[0]`},
		{withOps(op("a", "", after(`"a"`))), "cannot depend on itself"},
		{withOps(op("server", "", ""), op("b", "", after(`"sevrer"`))), `did you mean "server"?`},
		{withOps(op("a", "", `"execution":{"group":"g"}`), op("b", "", after(`"a"`))), `"a" is in group "g" and this op is in no group`},
		{withOps(op("z", "", after(`"a"`)), op("a", "", after(`"b"`)), op("b", "", after(`"a"`))), `cycle: "a" → "b" → "a"`},
	} {
		wantProblem(t, tc.file, jobspec.Options{}, false, tc.want)
		wantProblem(t, tc.file, strict, false, tc.want)
	}
}

func TestBendsAreErrorsOnlyInStrictMode(t *testing.T) {
	for _, tc := range []struct{ file, want string }{
		{withOps(op("v1.5", "", "")), `write "v1-5"`},
		{withArgs(`"shm_size":"1g"`), "shm_size: not in Nosana's contract"},
		{withArgs(`"restart_on_failure":true`), "restart_on_failure: not in Nosana's contract"},
		{withArgs(`"expose":{"port":1,"health_checks":[{"type":"websocket","expected_response":""}]}`), "continuous: missing"},
	} {
		wantProblem(t, tc.file, jobspec.Options{}, true, tc.want)
		wantProblem(t, tc.file, strict, false, tc.want)
	}
}

func TestWhatOnlyBerthObjectsToIsAWarningInStrictMode(t *testing.T) {
	for _, tc := range []struct{ file, want string }{
		{withSettings(`[]`), "meta.berth: must be an object"},
		{withSettings(`{"retrys":1}`), `did you mean "retries"?`},
		{withSettings(`{"cpu":0.001}`), "from 0.01 to 100000"},
		{withSettings(`{"cpu":1e999}`), "from 0.01 to 100000"},
		{withSettings(`{"memory":"512"}`), "from 6M to 256T"},
		{withSettings(`{"memory":-1}`), "from 6M to 256T"},
		{withSettings(`{"memory":536870912000}`), "from 6M to 256T"},
		{withSettings(`{"pids":0}`), "from 1 to"},
		{withSettings(`{"retries":1001}`), "from 0 to 1000"},
		{withSettings(`{"timeout":600}`), "with a unit"},
		{withSettings(`{"timeout":"-1s"}`), "above zero"},
		{withSettings(`{"network":"host"}`), "one of none, private"},
		{withSettings(`{"ops":{"aa":{}}}`), `no op has this id; did you mean "a"?`},
		{withSettings(`{"ops":{"a":{"init":0}}}`), "meta.berth.ops.a.init: must be a boolean"},
		{withArgs(`"restart_policy":{"policy":"on-failure","restart_tries":-1}`), "whole number from 0"},
		{withOps(`{"type":"vm/run","id":"a","args":{"image":"x","disk":"big"}}`), "not a size"},
	} {
		wantProblem(t, tc.file, jobspec.Options{}, false, tc.want)
		wantProblem(t, tc.file, strict, true, tc.want)
	}
}

func TestWarningsInBothModes(t *testing.T) {
	const results, group = `"results":{"port":"x"}`, `"execution":{"group":"g"}`
	using := func(literal string) string {
		return withOps(op("first", "", results), op("b", `"cmd":"`+literal+`"`, ""))
	}
	for _, tc := range []struct{ file, want string }{
		{using("%%ops.frist.host%%"), `unknown op "frist", so this op will fail; did you mean "first"?`},
		{using("%%ops.first.results.prot.0%%"), `did you mean "port"?`},
		{using("%%ops.first.hots%%"), `asks for "hots"`},
		{using("%%global.variables.X%%"), "unless --var gives it"},
		{using("%%global.variable.X%%"), "stays as it is"},
		{withOps(op("a", "", results+","+group), op("b", `"cmd":"%%ops.a.results.port%%"`, group)), "later group"},
		{withArgs(`"expose":{"port":"1-2","health_checks":[{"type":"websocket","expected_response":"","continuous":true}]}`), "skipped"},
		{`{"version":"1","ops":[],"meta":{"Berth":{}}}`, `did you mean "berth"?`},
		{"version: “0.1”\nops: []", "1:10: version: smart quotes"},
	} {
		wantProblem(t, tc.file, jobspec.Options{}, true, tc.want)
		wantProblem(t, tc.file, strict, true, tc.want)
	}

	given := jobspec.Options{Variables: map[string]string{"X": "1"}}
	if _, problems := jobspec.Parse([]byte(using("%%global.variables.X%% %%ops.first.results.port%%")), given); problems != nil {
		t.Errorf("sound literals have problems %v", problems)
	}
}

func TestALiteralCannotNameADottedID(t *testing.T) {
	for _, field := range []string{"host", "results.r.0", "endpoint.80"} {
		_, problems := jobspec.Parse([]byte(withOps(op("v1.5", "", ""), op("b", `"cmd":"%%ops.v1.5.`+field+`%%"`, ""))), jobspec.Options{})
		if err := problems.Err(); err == nil || !strings.Contains(err.Error(), "rename the op") {
			t.Errorf("%s: error = %v", field, err)
		}
	}
}

func TestMessagesKeepSecrets(t *testing.T) {
	const secret = "8675309"
	inYAML := func(env string) string {
		return "version: '1'\nops: []\nglobal:\n  env:\n    " + env
	}
	for _, file := range []string{
		withArgs(`"env":{"PIN":8675309}`),
		withArgs(`"env":["PIN=8675309"]`),
		withArgs(`"env":{"PIN":"8675309","PIN":"8675309"}`),
		withArgs(`"env":{"PIN":x8675309}`),
		withArgs(`"env":{"PIN":"\8675309"}`),
		withArgs(`"env":{"PIN=8675309":null}`),
		withArgs(`"authentication":{"docker":{"pasword":"8675309"}}`),
		withArgs(`"authentication":{"docker":{"password":"a"8675309"}}`),
		inYAML("PIN: *8675309"),
		inYAML("PIN: !8675309 a"),
		inYAML("PIN: !!int x8675309"),
		inYAML("PIN: @8675309"),
		inYAML("{PIN:8675309}"),
	} {
		_, problems := jobspec.Parse([]byte(file), jobspec.Options{})
		if err := problems.Err(); err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%s\ngives %v, want an error without the secret", file, err)
		}
	}
}
