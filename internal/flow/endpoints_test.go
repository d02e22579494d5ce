package flow

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
)

func TestEndpointsHaveNosanasNamesAndLiteralsAgree(t *testing.T) {
	const file = `ops:
- {type: container/run, id: a, args: {image: i, expose: [80, "90-91"]}}
- {type: container/run, id: b, args: {image: i, expose: 80, private: true}}
- type: container/run
  id: c
  args: {image: i, cmd: ["%%ops.a.endpoint.80%%", "%%ops.a.deployment_endpoint%%", "%%ops.a.endpoint.91%%", "%%ops.b.endpoint.80%%", "%%global.frps_address%%"]}
- {type: container/run, id: d, args: {image: i, cmd: "%%ops.a.endpoint.81%%"}}`
	plan := compile(t, file, Overrides{}).Plan
	plan.Ingress, plan.EndpointKey = model.Ingress{Domain: "jobs.test", Port: 8443}, "one"
	routes := Routes(&plan, "job1")
	if len(routes) != 4 || routes[0].Endpoint != "3dHPUxaux7iG7CNbwrCh45FKnnQ1wv8jGZ5vc8Mruw7d" {
		t.Fatalf("routes = %+v", routes)
	}
	action, err := Resolve(&plan, 2, Scope{Job: "job1"})
	if err != nil {
		t.Fatal(err)
	}
	host := func(i int) string { return routes[i].Endpoint + ".jobs.test:8443" }
	if diff := cmp.Diff([]string{host(0), host(0), host(2), host(3), "jobs.test"}, action.Container.Command); diff != "" {
		t.Errorf("literals (-want +got):\n%s", diff)
	}
	if _, err := Resolve(&plan, 3, Scope{Job: "job1"}); err == nil {
		t.Error("a port that is not exposed has an endpoint")
	}
	plan.EndpointKey = "another"
	if other := Routes(&plan, "job1"); other[0] != routes[0] || other[3] == routes[3] {
		t.Error("only the private endpoint's name should depend on the plan's key")
	}
}

func TestEverySpellingOfAGPUNeed(t *testing.T) {
	const gib = 1 << 30
	for _, c := range []struct {
		file  string
		flags Overrides
		want  *model.GPUDemand
		uses  bool
	}{
		{oneOp(""), Overrides{}, nil, false},
		{oneOp("gpu: true"), Overrides{}, &model.GPUDemand{}, true},
		{"global: {gpu: true}\n" + oneOp("gpu: false"), Overrides{}, &model.GPUDemand{}, true},
		{oneOp("gpu: true, required_vram: 1.5"), Overrides{}, &model.GPUDemand{VRAM: 3 * gib / 2}, true},
		{"meta: {system_resources: {required_vram: 8}}\n" + oneOp("required_vram: 2"), Overrides{}, &model.GPUDemand{VRAM: 8 * gib}, false},
		{
			"meta: {system_requirements: {vram_total_mb: 10240, required_vram: 9, required_cuda: ['12.8']}}\n" + oneOp("gpu: true"),
			Overrides{}, &model.GPUDemand{VRAM: 10 * gib, CUDA: []string{"12.8"}}, true,
		},
		{"meta: {system_requirements: {required_cuda: 12.10}}\n" + oneOp("gpu: true"), Overrides{}, &model.GPUDemand{CUDA: []string{"12.10"}}, true},
		{"meta: {system_requirements: {required_cuda: [latest]}}\n" + oneOp(""), Overrides{}, nil, false},
		{"meta: {system_resources: {required_vram: 24GB}}\n" + oneOp(""), Overrides{GPUs: 2}, &model.GPUDemand{Count: 2, VRAM: 24 * gib}, true},
		{oneOp("required_vram: 80"), Overrides{GPUs: 2, VRAM: gib}, &model.GPUDemand{Count: 2, VRAM: gib}, true},
	} {
		plan := compile(t, c.file, c.flags).Plan
		if !cmp.Equal(c.want, plan.GPU) || plan.Tasks[0].UsesGPU != c.uses {
			t.Errorf("%s: asks for %+v and uses it: %t; want %+v and %t", c.file, plan.GPU, plan.Tasks[0].UsesGPU, c.want, c.uses)
		}
	}
	if plan := compile(t, oneOp("trusted_execution_env: SEV-SNP"), Overrides{}).Plan; !slices.Contains(plan.Needs(), model.CanSEVSNP) {
		t.Errorf("a trusted execution environment needs only %v", plan.Needs())
	}
}

func TestGPUNeedThatDoesNothingIsWarnedOf(t *testing.T) {
	for file, want := range map[string]string{
		"meta: {system_requirements: {required_cuda: [12.x, '12.4']}}\n" + oneOp("gpu: true"): `required_cuda: "12.x" is ignored`,
		oneOp("required_vram: 8"): "no op gets it",
	} {
		if got := compile(t, file, Overrides{}).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%s: warnings = %q, want one with %q", file, got, want)
		}
	}
}

func TestResourcesBecomeDownloads(t *testing.T) {
	plan := compile(t, oneOp(`resources: [
  {type: Ollama, model: "m:1"},
  {type: HF, repo: o/r, files: [f], accessToken: t, target: /hf/},
  {type: S3, target: /s, allowWrite: true, buckets: [{url: "s3://a/p"}, {url: "https://h/b", files: [x]}]},
  {type: S3, target: /s, url: "https://h", bucket: b, IAM: {REGION: r, ACCESS_KEY_ID: k, SECRET_ACCESS_KEY: s}}]`), Overrides{}).Plan
	want := []model.DownloadMount{
		{Path: "/root/.ollama/models", Writable: true, Download: model.Download{Ollama: &model.OllamaSource{Model: "m:1"}}},
		{Path: "/hf", Download: model.Download{HuggingFace: &model.HFSource{Repo: "o/r", Files: []string{"f"}, Token: "t"}}},
		{Path: "/s", Writable: true, Download: model.Download{S3: &model.S3Source{
			Locations: []model.S3Location{{URL: "s3://a/p"}, {URL: "https://h/b", Files: []string{"x"}}},
		}}},
		{Path: "/s", Download: model.Download{S3: &model.S3Source{
			Locations: []model.S3Location{{URL: "https://h", Bucket: "b"}}, Region: "r", AccessKeyID: "k", SecretAccessKey: "s",
		}}},
	}
	if diff := cmp.Diff(want, plan.Tasks[0].Action.Container.Downloads); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
