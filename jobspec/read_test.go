package jobspec_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/berth/berth/jobspec"
)

func TestEncodingsReadLikeACleanFile(t *testing.T) {
	asUTF16 := func(order binary.AppendByteOrder, s string) string {
		var b []byte
		for _, u := range utf16.Encode([]rune(s)) {
			b = order.AppendUint16(b, u)
		}
		return string(b)
	}
	for _, clean := range []string{
		readFile(t, "testdata/everything.yaml"),
		strings.ReplaceAll(withArgs(`"cmd":"é🎉","shm_size":"1g"`), ",", ",\n"),
	} {
		wantDef, wantProblems := jobspec.Parse([]byte(clean), jobspec.Options{})
		crlf := strings.ReplaceAll(clean, "\n", "\r\n")
		for name, file := range map[string]string{
			"BOM":          "\ufeff" + clean,
			"CRLF":         crlf,
			"CR":           strings.ReplaceAll(clean, "\n", "\r"),
			"UTF-16LE":     asUTF16(binary.LittleEndian, crlf),
			"UTF-16BE":     asUTF16(binary.BigEndian, clean),
			"UTF-16LE BOM": asUTF16(binary.LittleEndian, "\ufeff"+crlf),
			"UTF-16BE BOM": asUTF16(binary.BigEndian, "\ufeff"+clean),
		} {
			def, problems := jobspec.Parse([]byte(file), jobspec.Options{})
			if diff := cmp.Diff(wantDef, def) + cmp.Diff(wantProblems, problems); diff != "" || def == nil {
				t.Errorf("%s (-clean +got):\n%s", name, diff)
			}
		}
	}
}

func TestBrokenFilesAreToldTheCause(t *testing.T) {
	const start = "version: '1'\nops: []\n"
	for _, tc := range []struct{ file, want string }{
		{"", "1:1: the file is empty"},
		{"\ufeff \n", "the file is empty"},
		{"# nothing\n---\n", "the file is empty"},
		{"version: caf\xe9", "1:13: this is not UTF-8"},
		{`[]`, "this file holds a list"},
		{`hello`, "this file holds a string"},
		{`{"name":"x","job_definition":` + withOps() + `}`, "1:13: job_definition: the job definition is inside a deployment wrapper"},
		{"apiVersion: berth/v1\nkind: Service", "this is a manifest"},

		{`{"version":"1","ops":[],}`, "1:24: JSON allows no trailing comma"},
		{"// job\n" + withOps(), "1:1: JSON has no comments"},
		{`{"version":"1",/* c */"ops":[]}`, "1:16: JSON has no comments"},
		{`{“version”:"1"}`, "1:2: smart quotes"},
		{`{'version':'1'}`, "single quotes"},
		{"{\"version\":\u00a0\"1\"}", "invisible character (U+00A0)"},
		{"{\"version\":\"1\",\n\"version\":\"2\",\"ops\":[]}", "2:1: version: duplicate key, first given on line 1"},
		{"{\"version\":\"1\"\n\"ops\":[]}", "2:1: expected a comma"},
		{`{"version":"1",ops:[]}`, "a key in double quotes"},
		{`{"version" "1"}`, "a colon"},
		{`{"version":"1","ops":[`, "the file ends early"},
		{`{"version":"\d"}`, `1:13: version: JSON has no such escape`},
		{`{"version":"\u12"}`, "four hexadecimal digits"},
		{"{\"version\":\"a\nb\"}", "not closed on its line"},
		{"{\"version\":\"a\tb\"}", "control character"},
		{`{"version":01}`, "expected a value"},
		{withOps() + withOps(), "a second JSON document"},
		{withOps() + "}", "a closing bracket too many"},

		{"version: 0.1\nops: []", "1:10: version: must be a string, not a number; put quotes around it"},
		{start + "global:\n  env:\n    PORT: 80", "5:11: global.env.PORT: must be a string, not a number; put quotes"},
		{start + "ops: []", "3:1: ops: duplicate key, first given on line 2"},
		{start + "---\n" + start, "3:1: a second YAML document"},
		{start + "global:\n\timage: x", "4:1: invalid YAML: found character that cannot start any token; indent with spaces"},
		{start + "global:\n  image: %%global.job%%", "4:3: invalid YAML: found character that cannot start any token; put quotes"},
		{start + "global:\n  image: a: b", `put quotes around a value that contains ": "`},
		{start + "global: [a\nmeta: {}", "3:1: invalid YAML: did not find expected ','"},
		{start + `type: "\d"`, "in single quotes"},
		{start + "type: *nope", "3:7: the alias has no anchor"},
		{start + "type: !env X", "tags are not supported"},
		{start + "type: {{ name }}", "a key must be text"},
		{start + "meta: {a: .inf}", "not a finite number"},
		{start + "meta: &m {a: *m}", "the alias is inside the value"},
		{start + "meta: {<<: 1}", "only an object can be merged"},
		{start + "x-common: {}", "belong in meta"},
		{"%TAG ! tag:x\n---\n" + start, "1:1: YAML tags are not supported"},
		{"version:\u00a0'1'\nops: []", "no-break spaces"},
		{"```json\n{}\n```", "Markdown fence"},
	} {
		wantProblem(t, tc.file, jobspec.Options{}, false, tc.want)
	}
}

func TestYAMLSpellingsReadLikeJSON(t *testing.T) {
	want := mustParse(t, withOps(op("a", `"expose":80,"gpu":true`, ""), op("b", `"gpu":false,"expose":80`, "")))
	for _, file := range []string{
		`{version: "0.1", ops: [{type: container/run, id: a, args: {image: alpine, expose: 0x50, gpu: True}},
		  {type: container/run, id: b, args: {image: alpine, gpu: false, expose: +80}}]}`,
		`---
version: "0.1"
ops:
  - &first
    type: container/run
    id: a
    args: &args {image: &image alpine, expose: 80, gpu: true}
  - <<: *first
    id: b
    args: {image: *image, gpu: false, <<: [*args, {expose: 81}]}
---
`,
	} {
		if diff := cmp.Diff(want, mustParse(t, file)); diff != "" {
			t.Errorf("%s\n(-JSON +YAML):\n%s", file, diff)
		}
	}
}

func TestAnyTextSurvivesInArgs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.MapOfN(rapid.String(), rapid.String(), 1, 4).Draw(t, "env")
		env, _ := json.Marshal(want)
		def, problems := jobspec.Parse([]byte(withArgs(`"env":`+string(env))), strict)
		if problems.Err() != nil {
			t.Fatal(problems)
		}
		var raw struct{ Env map[string]string }
		if err := json.Unmarshal(def.Ops[0].Args, &raw); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, def.Ops[0].Container.Env) + cmp.Diff(want, raw.Env); diff != "" {
			t.Fatal(diff)
		}
	})
}

func chain(n int) string {
	ops := make([]string, n)
	for i := range ops {
		ops[i] = op(fmt.Sprint(i), "", fmt.Sprintf(`"execution":{"depends_on":["%d"]}`, i+1))
	}
	ops[n-1] = op(fmt.Sprint(n-1), "", "")
	return withOps(ops...)
}

func TestLimitsAreRefusedInBoundedMemory(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 8))
	}
	for _, tc := range []struct{ file, want string }{
		{withOps() + strings.Repeat(" ", jobspec.MaxSize), "larger than the limit of 4 MiB"},
		{strings.Repeat("[", jobspec.MaxSize), "limit of 64 levels"},
		{"a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "limit of 64 levels"},
		{strings.Repeat("- ", 100_000), "limit of 64 levels"},
		{"[" + strings.Repeat("1,", 2_000_000) + "1]", "limit of 500000 values"},
		{"a: [" + strings.Repeat("1,", 2_000_000) + "1]", "write it as JSON"},
		{bomb, "limit of 500000 values"},
		{"a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 50_000) + "]", "with its aliases expanded"},
		{withOps(strings.Repeat("{},", jobspec.MaxOps) + "{}"), "10001 ops are more than the limit of 10000"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		wantProblem(t, tc.file, jobspec.Options{}, false, tc.want)
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; used > 128 {
			t.Errorf("%.20q allocated %d MiB", tc.file, used)
		}
	}
}

func TestFilesAtTheLimitsPass(t *testing.T) {
	if def := mustParse(t, chain(jobspec.MaxOps)); len(def.Ops) != jobspec.MaxOps {
		t.Errorf("%d ops, want %d", len(def.Ops), jobspec.MaxOps)
	}
	mustParse(t, withOps()+strings.Repeat(" ", jobspec.MaxSize-len(withOps())))
}

func TestAFloodOfErrorsIsCounted(t *testing.T) {
	_, problems := jobspec.Parse([]byte(withArgs(`"cmd":[`+strings.Repeat("1,", 1499)+`1]`)), jobspec.Options{})
	if len(problems) != 1001 || problems[1000].Message != "500 more errors are not listed" {
		t.Errorf("%d problems, ending in %v", len(problems), problems[len(problems)-1])
	}
}

func BenchmarkParseLargestJob(b *testing.B) {
	file := []byte(chain(jobspec.MaxOps))
	for b.Loop() {
		jobspec.Parse(file, jobspec.Options{})
	}
}
