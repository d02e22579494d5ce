package flow

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
)

// usingResult returns a plan whose task 2 has args, in which $R stands for the
// literal of a result of task 0.
func usingResult(t testing.TB, args string) *model.Plan {
	t.Helper()
	out := compile(t, `
global: {variables: {V: value, EMPTY: "", NESTED: "%%global.job%%"}}
ops:
- {type: container/run, id: first, args: {image: x}, results: {r: x}}
- {type: container/create-volume, id: disk, args: {name: v}}
- {type: container/run, id: second, args: {image: x, `+strings.ReplaceAll(args, "$R", "%%ops.first.results.r%%")+`}}
`, Overrides{})
	return &out.Plan
}

func scopeWith(elements ...string) Scope {
	var r model.Result
	for _, element := range elements {
		r.Values = append(r.Values, &element)
	}
	return scopeOf(map[string]model.Result{"r": r}, true)
}

func scopeOf(results map[string]model.Result, ended bool) Scope {
	return Scope{Job: "job", Node: "node", Namespace: "ns", Results: func(int) (map[string]model.Result, bool) { return results, ended }}
}

func TestLiteralsAndMarkers(t *testing.T) {
	type list = []string
	for _, tc := range []struct {
		args   string
		result list
		// want is args with no literal that give the same container.
		want string
	}{
		{`cmd: "%%global.job%% %%globals.host%% %%global.project%% %%global.variables.V%% %%ops.first.host%% 5%%"`, nil, `cmd: "job node ns value job-0 5%%"`},
		{`cmd: "echo $R."`, list{"a", "b c"}, `cmd: "echo a b c."`},
		{`cmd: "echo $R."`, nil, `cmd: "echo ."`},
		{`cmd: "%%ops.first.results.r.1%%"`, list{"n=7", "7"}, `cmd: "7"`},
		{`cmd: "$R"`, list{"echo", "hi"}, `cmd: "echo hi"`},
		{`cmd: "$R"`, list{`["echo", 1, {"a": null}]`}, `cmd: [echo, "1", '{"a":null}']`},
		{`cmd: "$R"`, list{`{"a": 1}`}, `cmd: '{"a": 1}'`},
		{`cmd: [a, "$R", z]`, list{"b c", `["d","e"]`, `{"f": 1}`, "9", "[oops"}, `cmd: [a, b c, d, e, '{"f": 1}', "9", "[oops", z]`},
		{`cmd: [a, "$R", z]`, nil, `cmd: [a, z]`},
		{`cmd: ["$R", '["as", "written"]']`, nil, `cmd: ['["as", "written"]']`},
		{`entrypoint: [__remove-if-empty__, "$R"]`, nil, ``},
		{`entrypoint: [__remove-if-empty__, "$R"]`, list{"sh"}, `entrypoint: [sh]`},
		{`entrypoint: ["$R"]`, nil, `entrypoint: []`},
		{`aliases: "$R"`, list{"a,b", "c"}, `aliases: [a, b, c]`},
		{`shm_size: "$R"`, list{"1G"}, `shm_size: 1G`},
		{`volumes: [{name: "$R", dest: "/$R"}]`, list{"v"}, `volumes: [{name: v, dest: /v}]`},

		{`env: {A: "$R", B: '{"a": 1}'}`, list{`["x", "y"]`}, `env: {A: '["x", "y"]', B: '{"a": 1}'}`},
		{`env: {A: "$R"}`, nil, `env: {A: ""}`},
		{`env: {__spread__: "$R", A: old, B: kept}`, list{`{"A":"new","N":1.50,"O":{"x":[]},"Z":null}`}, `env: {A: new, B: kept, N: "1.50", O: '{"x":[]}', Z: ""}`},
		{`env: {__spread__: "$R", A: kept}`, nil, `env: {A: kept}`},
		{`env: {__pairs__: "$R", A: old}`, list{`[{"key":"A","value":true},{"key":"B"}]`}, `env: {A: "true", B: ""}`},

		{`expose: "$R"`, list{"9000"}, `expose: 9000`},
		{`expose: "$R"`, nil, ``},
		{`expose: [80, "$R"]`, list{"81", "90-99", `{"port":"82"}`, "[83]"}, `expose: [80, 81, 90-99, 82, 83]`},
		{`expose: [80, {__spread__: "$R"}]`, list{`[81, [82, "83"], {"port": 84}]`}, `expose: [80, 81, 82, 83, 84]`},
		{`expose: {__spread__: "$R", chunked: true}`, list{"[8", "0,", "81]"}, `expose: [80, 81]`},
		{`expose: [{__spread__: "$R"}]`, list{"80", "[81]"}, `expose: [80, 81]`},
		{`expose: [{__spread__: "$R", chunked: true}]`, nil, ``},
		{
			`expose: {port: 1, health_checks: [{type: http, method: PUT, path: "/$R", expected_status: 200, body: {z: "$R", a: 1e3}}]}`, list{"v"},
			`expose: {port: 1, health_checks: [{type: http, method: PUT, path: /v, expected_status: 200, body: {z: v, a: 1e3}}]}`,
		},
	} {
		got, err := Resolve(usingResult(t, tc.args), 2, scopeWith(tc.result...))
		want, _ := Resolve(usingResult(t, tc.want), 2, scopeWith())
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%s with %q: error %v, action (-want +got):\n%s", tc.args, tc.result, err, diff)
		}
	}
}

func TestWhatALiteralBringsIsNotScannedAgain(t *testing.T) {
	plan := usingResult(t, `cmd: ["$R", "%%global.variables.NESTED%%!"], env: {"%%global.job%%": key}`)
	got, err := Resolve(plan, 2, scopeWith("%%global.job%%", "__remove-if-empty__"))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{"%%global.job%%", "__remove-if-empty__", "%%global.job%%!"}, got.Container.Command); diff != "" {
		t.Errorf("command (-want +got):\n%s", diff)
	}
	if got.Container.Env["%%global.job%%"] != "key" {
		t.Errorf("a key was replaced: %v", got.Container.Env)
	}
}

func TestResolveFailures(t *testing.T) {
	const check = `[{"port":1,"health_checks":[{"type":"websocket","expected_response":""}]}]`
	for _, tc := range []struct {
		args  string
		scope Scope
		want  string
	}{
		{`cmd: [a, "hunter2$R"]`, scopeOf(nil, false), `args.cmd[1]: cannot replace %%ops.first.results.r%%: the op "first" has not ended`},
		{`cmd: "$R"`, scopeOf(nil, true), "ended without running"},
		{`cmd: "$R"`, scopeOf(map[string]model.Result{"r": {Error: "too slow"}}, true), "too slow"},
		{`cmd: "%%ops.first.results.r.1%%"`, scopeWith("a"), "no element 1"},
		{`cmd: "%%ops.first.results.other%%"`, scopeWith(), `declares no result "other"`},
		{`cmd: "%%ops.nobody.host%%"`, scopeWith(), `no op has the id "nobody"`},
		{`cmd: "%%ops.first.other%%"`, scopeWith(), "only host, endpoint.PORT and results"},
		{`cmd: "%%ops.disk.host%%"`, scopeWith(), "no host name"},
		{`cmd: "%%global.variables.EMPTY%%"`, scopeWith(), "missing or empty"},
		{`cmd: "$R"`, scopeWith("hunter2\x00"), "args.cmd: holds a NUL byte"},
		{`cmd: "$R$R$R$R$R"`, scopeWith(strings.Repeat("x", 1<<20)), "args: too large"},
		{`expose: [80, "$R"]`, scopeWith("80"), "args.expose[1]: once literals are replaced: port 80 is already"},
		{`expose: "$R"`, scopeWith("hunter2"), "must be a number or a range"},
		{`expose: "$R"`, scopeWith("%%global.job%%"), "args.expose[0]: is not a port"},
		{`expose: [{__spread__: "$R"}]`, scopeWith(`{"port":80}`), "not a JSON array"},
		{`env: {__spread__: "$R"}`, scopeWith("[1]"), "args.env.__spread__: the value is not a JSON object"},
		{`env: {__spread__: "$R"}`, scopeWith(`{"A=hunter2":""}`), "the name of a variable"},
		{`env: {__pairs__: "$R"}`, scopeWith(`[{"value":"hunter2"}]`), "args.env.__pairs__: the value is not"},
		{`volumes: [{name: v, dest: "/a/$R"}]`, scopeWith(".."), "args.volumes[0].dest: must be an absolute path below the root"},
		{`aliases: ["$R"]`, scopeWith("a\nb"), "must be a host name"},
		{`expose: "$R"`, scopeWith(check), "network none"},
	} {
		plan := usingResult(t, tc.args)
		plan.Network = model.NetworkNone
		if _, err := Resolve(plan, 2, tc.scope); err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: error %v, want %q and no secret", tc.args, err, tc.want)
		}
	}
}

func TestResolveMergesDefaultsAndLeavesThePlanAlone(t *testing.T) {
	plan := compile(t, `
global: {env: {A: global, B: global, C: global, L: "%%global.job%%"}, work_dir: /global, entrypoint: [global]}
ops:
- {type: container/run, id: a, args: {image: x, work_dir: "", entrypoint: "", env: {B: own, C: own, NOSANA_ID: own}}}
- {type: container/run, id: b, args: {image: x, work_dir: "/%%global.job%%", entrypoint: []}}
- {type: container/create-volume, id: c, args: {name: "v-%%global.job%%"}}
`, Overrides{Env: map[string]string{"C": "flag", "NOSANA_ID": "flag"}}).Plan
	env := func(b string) map[string]string {
		return map[string]string{"A": "global", "B": b, "C": "flag", "L": "%%global.job%%", "NOSANA_ID": "job"}
	}
	want := []model.Action{
		{Container: &model.Container{Image: "x", Hostname: "job-0", WorkDir: "/global", Entrypoint: []string{"global"}, Env: env("own"), SharedMemory: 4 << 30}},
		{Container: &model.Container{Image: "x", Hostname: "job-1", WorkDir: "/job", Entrypoint: []string{""}, Env: env("global"), SharedMemory: 4 << 30}},
		{Volume: "v-job"},
	}

	before := toJSON(t, plan)
	var wg sync.WaitGroup
	for i := range 4 * len(want) {
		wg.Go(func() {
			got, err := Resolve(&plan, i%len(want), scopeWith())
			if diff := cmp.Diff(want[i%len(want)], got); diff != "" || err != nil {
				t.Errorf("error %v, action (-want +got):\n%s", err, diff)
			}
			if got.Container != nil {
				got.Container.Env["MINE"] = "x"
			}
		})
	}
	wg.Wait()
	if after := toJSON(t, plan); after != before {
		t.Errorf("the plan changed from\n%s\nto\n%s", before, after)
	}
}

func TestOneOpCanNameManyOthers(t *testing.T) {
	file, literals := "ops:\n", ""
	var want []string
	for i := range 40 {
		file += fmt.Sprintf("- {type: container/run, id: op%d, args: {image: x}}\n", i)
		literals += fmt.Sprintf(`"%%%%ops.op%d.host%%%%",`, i)
		want = append(want, fmt.Sprint("job-", i))
	}
	plan := compile(t, file+"- {type: container/run, id: last, args: {image: x, cmd: ["+literals+"]}}", Overrides{}).Plan
	got, err := Resolve(&plan, len(want), scopeWith())
	if err != nil || !cmp.Equal(want, got.Container.Command) {
		t.Errorf("got %+v, %v", got.Container, err)
	}
}

// A container chooses its results, so no text may break Resolve or reach a field
// that the literal is not in.
func FuzzResolve(f *testing.F) {
	for _, seed := range []string{`80`, `[80,{"port":"81"}]`, `{"A":1}`, `[{"key":"k"}]`, `","gpu":true,"x":"`, "\xff\r\n"} {
		f.Add(seed, uint8(len(seed)))
	}
	var plans []*model.Plan
	for _, args := range []string{
		`cmd: "$R"`, `cmd: ["$R"], aliases: "$R"`, `expose: "$R"`, `expose: [{__spread__: "$R"}]`,
		`env: {__spread__: "$R"}`, `env: {__pairs__: "$R", A: "a$R"}`,
	} {
		plans = append(plans, usingResult(f, args))
	}
	f.Fuzz(func(t *testing.T, result string, plan uint8) {
		got, err := Resolve(plans[int(plan)%len(plans)], 2, scopeWith(result))
		if c := got.Container; err == nil && (c.Image != "x" || c.Volumes != nil || c.Env["NOSANA_ID"] != "job") {
			t.Errorf("container = %+v", c)
		}
	})
}
