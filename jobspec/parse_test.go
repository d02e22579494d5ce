package jobspec_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/berth/berth/jobspec"
)

// withOps returns a file in JSON with these ops.
func withOps(ops ...string) string {
	return `{"version":"0.1","ops":[` + strings.Join(ops, ",") + `]}`
}

// op returns a container op with an image, further args and further fields.
func op(id, args, fields string) string {
	return fmt.Sprintf(`{"type":"container/run","id":%q,"args":{%s}%s}`,
		id, strings.TrimSuffix(`"image":"alpine",`+args, ","), strings.TrimSuffix(","+fields, ","))
}

func withArgs(args string) string { return withOps(op("a", args, "")) }

func withSettings(berth string) string {
	return `{"version":"0.1","meta":{"berth":` + berth + `},"ops":[` + op("a", "", "") + `]}`
}

func mustParse(t testing.TB, file string) *jobspec.Definition {
	t.Helper()
	def, problems := jobspec.Parse([]byte(file), jobspec.Options{})
	if err := problems.Err(); err != nil {
		t.Fatalf("Parse:\n%v", err)
	}
	return def
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// wantProblem checks that file has one problem, and that its text contains want.
func wantProblem(t *testing.T, file string, opts jobspec.Options, warning bool, want string) {
	t.Helper()
	def, problems := jobspec.Parse([]byte(file), opts)
	if len(problems) != 1 || problems[0].Warning != warning || !strings.Contains(problems[0].String(), want) {
		t.Errorf("%.200s\nwith %+v has problems %#v\nwant one with warning=%t and %q", file, opts, problems[:min(3, len(problems))], warning, want)
	}
	if (def != nil) != warning {
		t.Errorf("%.200s\ngives a definition: %t, want %t", file, def != nil, warning)
	}
}

func TestEveryFieldIsRead(t *testing.T) {
	got, problems := jobspec.Parse([]byte(readFile(t, "testdata/everything.yaml")), jobspec.Options{Strict: true})
	if len(problems) > 0 {
		t.Fatalf("problems: %v", problems)
	}
	const tag = "%%global.variables.TAG%%"
	serve := &jobspec.ContainerArgs{
		Image: "app:" + tag, Cmd: []string{"/bin/sh", "-c", "echo one\necho two\n"}, Entrypoint: []string{},
		Env: map[string]string{"PIN": "0123", "DAY": "2030-01-02"}, WorkDir: "/srv", GPU: true,
		Volumes: []jobspec.Mount{{Name: "data", Dest: "/data"}}, Aliases: []string{"web", "www"},
		Private: true, Output: "/out", RequiredVRAM: 2.5, TrustedExecutionEnv: "SEV-SNP",
		Restart: jobspec.Restart{Policy: "on-failure", Tries: 3},
		Docker:  &jobspec.DockerAuth{Username: "me", Password: "pw", Email: "me@example.com", Server: "registry.example.com"},
		Expose: []jobspec.Port{
			{First: 22, Last: 22},
			{First: 9000, Last: 9010},
			{Placeholder: &jobspec.Placeholder{Literal: tag}},
			{Placeholder: &jobspec.Placeholder{Literal: tag, Spread: true, Chunked: true}},
			{First: 80, Last: 80, Type: "web", HealthChecks: []jobspec.HealthCheck{
				{
					Type: "http", Path: "/", Method: "POST", ExpectedStatus: 204, Headers: map[string]string{"A": "b"},
					Body: `{"z":1,"a":[true]}`, BodyIsJSON: true, Continuous: true,
				},
				{Type: "websocket", ExpectedResponse: "hello"},
			}},
		},
		Resources: []jobspec.Resource{
			{Placeholder: &jobspec.Placeholder{Literal: tag, Spread: true}},
			{
				Type: "S3", Target: "/a", URL: "s3://a", Files: []string{"f"}, AllowWrite: true,
				IAM: &jobspec.IAM{Region: "r", AccessKeyID: "k", SecretAccessKey: "s"},
			},
			{Type: "S3", Target: "/b", URL: "https://s3.example.com", Bucket: "b"},
			{Type: "S3", Target: "/c", Buckets: []jobspec.Bucket{{URL: "s3://c", Files: []string{"g"}}}},
			{Type: "HF", Target: "/d", Repo: "o/n", Revision: "v1", Files: []string{"h"}, AccessToken: "t"},
			{Type: "Ollama", Model: "tiny:1"},
		},
	}
	want := &jobspec.Definition{
		Version: "0.1", DeploymentID: "dep-1",
		Logistics: jobspec.Logistics{
			Send:    &jobspec.Transfer{Type: "api", Endpoint: "https://example.com/definition"},
			Receive: &jobspec.Transfer{Type: "api-listen"},
		},
		Meta: jobspec.Meta{
			Trigger: "cli",
			Hardware: []jobspec.HardwareNeed{
				{Path: "meta.system_requirements.vram_total_mb", VRAM: 512 << 20},
				{Path: "meta.system_resources.required_vram", VRAM: 8 << 30},
				{Path: "meta.system_requirements.required_cuda", CUDA: []string{"12.8"}},
			},
			Berth: jobspec.Settings{
				Defaults: jobspec.OpSettings{MilliCPU: 500, Memory: 1536 << 20, PIDs: 100},
				Ops:      map[string]jobspec.OpSettings{"serve": {Memory: 64 << 20, Init: new(false)}},
				Retries:  2, FailFast: true, Timeout: 90 * time.Minute, Network: "private", Pool: "batch",
			},
		},
		Global: jobspec.Global{
			Image: "alpine", GPU: true, Entrypoint: []string{"/init"}, WorkDir: "/work",
			Env: map[string]string{"GREETING": "café 🎉"}, Variables: map[string]string{"TAG": "3"},
		},
		Ops: []jobspec.Op{
			{Type: jobspec.OpVolume, ID: "disk", Volume: &jobspec.VolumeArgs{Name: "data"}, Execution: jobspec.Execution{Group: "main"}},
			{
				Type: jobspec.OpContainer, ID: "serve", Container: serve,
				Results:   []jobspec.Result{{Name: "all", Regex: "*"}, {Name: "errors", Regex: `E\d+`, LogTypes: []string{"stderr", "nodeerr"}}},
				Execution: jobspec.Execution{Group: "main", DependsOn: []string{"disk"}, StopIfDependentStops: true},
			},
			{Type: jobspec.OpConfidentialVM, ID: "guest", VM: &jobspec.VMArgs{
				Image: "disk", CPU: 2, Memory: "2048M", Disk: "20G", GPU: true, Cmd: []string{"uname", "-a"},
				Env: map[string]string{"A": "b"}, Expose: []jobspec.Port{{First: 8080, Last: 8080}},
				Private: true, Restart: jobspec.Restart{Policy: "no"},
			}},
		},
	}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(json.RawMessage{})); diff != "" {
		t.Errorf("definition (-want +got):\n%s", diff)
	}
	if args := string(got.Ops[0].Args); args != `{"name":"data"}` {
		t.Errorf("raw args = %s", args)
	}
}

func TestAFileWithoutTopLevelTypeReadsAlike(t *testing.T) {
	without := withArgs(`"cmd":"true"`)
	with := `{"type":"container",` + without[1:]
	for _, file := range []string{with, without} {
		got, problems := jobspec.Parse([]byte(file), jobspec.Options{Strict: true})
		if diff := cmp.Diff(mustParse(t, with), got); diff != "" || problems != nil {
			t.Errorf("%s has problems %v and differs by:\n%s", file, problems, diff)
		}
	}
}

// The official job files are not ours to ship. They are checked as well when they
// lie beside the repository.
func TestStrictModeGivesTheContractsVerdict(t *testing.T) {
	valid := map[string]bool{
		readFile(t, "testdata/everything.yaml"): true,
		`{"version":"any","ops":[]}`:            true,
		withOps(op("v1.5", "", "")):             false,
	}
	corpus := filepath.Join("..", "..", "shared", "data", "nosana-corpus")
	verdicts, err := os.ReadFile(filepath.Join(corpus, "VERDICTS.tsv"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	for _, row := range strings.Split(strings.TrimSpace(string(verdicts)), "\n")[1:] {
		fields := strings.Split(row, "\t")
		valid[readFile(t, filepath.Join(corpus, fields[0]))] = fields[1] == "valid"
	}
	t.Logf("%d files", len(valid))
	for file, want := range valid {
		if _, problems := jobspec.Parse([]byte(file), jobspec.Options{Strict: true}); (problems.Err() == nil) != want {
			t.Errorf("%.300s\nis valid: %t, want %t; problems: %v", file, !want, want, problems)
		}
		mustParse(t, file)
	}
}

func TestSecretsPrintAsRedacted(t *testing.T) {
	auth := jobspec.DockerAuth{Password: "hunter2"}
	if text := fmt.Sprintf("%v %+v %#v", auth, auth, auth); strings.Contains(text, "hunter2") {
		t.Errorf("printed as %s", text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(readFile(f, "testdata/everything.yaml")), true)
	f.Add([]byte(withArgs(`"cmd":["%%ops.a.results.b.0%%","\u00e9\n"],"expose":["1-2",{"port":3}],`)), false)
	f.Add([]byte("a: &a {b: [1, *a]}\nc: {<<: *a}\n---\n"), false)
	f.Add([]byte("\xff\xfe{\x00}\x00"), true)
	f.Fuzz(func(t *testing.T, data []byte, strict bool) {
		def, problems := jobspec.Parse(data, jobspec.Options{Strict: strict})
		if (def == nil) != (problems.Err() != nil) {
			t.Fatalf("definition: %t, but problems: %v", def != nil, problems)
		}
		for _, p := range problems {
			if p.Line < 1 || p.Column < 1 || p.Message == "" || strings.Contains(p.String(), "\n") {
				t.Errorf("malformed problem %#v", p)
			}
		}
		if def == nil {
			return
		}
		def.Images(nil)
		for _, op := range def.Ops {
			if !json.Valid(op.Args) {
				t.Errorf("args are not JSON: %s", op.Args)
			}
		}
	})
}
