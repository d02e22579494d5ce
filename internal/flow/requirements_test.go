package flow

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

func TestRequirementsTakeEveryShapeOfEntry(t *testing.T) {
	const file = `required_images:
  - registry.hub.docker.com/library/ubuntu:24.04
  - {name: r.test/a, server: r.test, username: "", password: null}
  - {name: r.test/b:1, server: "https://r.test/v1/", password: token}
  - {name: r.test/c:1, username: me}
required_remote_resources:
  - {type: HF, url: acme/old}
  - {type: HF, url: ignored, repo: acme/new, accessToken: key, target: /pasted}
  - {type: S3, url: "s3://bucket/prefix", files: null}
  - {type: Ollama, model: "tiny:1"}
`
	want := model.Requirements{
		Images: []model.RequiredImage{
			{Name: "ubuntu:24.04"}, {Name: "r.test/a:latest"},
			{Name: "r.test/b:1", Credential: &model.Credential{Registry: "r.test", Password: "token"}},
			{Name: "r.test/c:1", Credential: &model.Credential{Username: "me"}},
		},
		Downloads: []model.Download{
			{HuggingFace: &model.HFSource{Repo: "acme/old"}}, {HuggingFace: &model.HFSource{Repo: "acme/new", Token: "key"}},
			{S3: &model.S3Source{Locations: []model.S3Location{{URL: "s3://bucket/prefix"}}}}, {Ollama: &model.OllamaSource{Model: "tiny:1"}},
		},
	}
	for _, text := range []string{file, "\uFEFF" + strings.ReplaceAll(file, "\n", "\r\n")} {
		got, err := Requirements([]byte(text), jobspec.RequirementsOptions{})
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("error %v, difference:\n%s", err, diff)
		}
	}
}

func TestOnlyAMarketMayHaveUnknownKeys(t *testing.T) {
	file := []byte(`{"slug": "x", "required_images": [{"name": "a", "id": 1}], "required_remote_resources": [{"type": "Ollama", "model": "m:1", "id": 2}]}`)
	if got, err := Requirements(file, jobspec.RequirementsOptions{IgnoreUnknown: true}); err != nil || len(got.Images) != 1 || len(got.Downloads) != 1 {
		t.Errorf("from a market: %+v, %v", got, err)
	}
	if _, err := Requirements(file, jobspec.RequirementsOptions{}); err == nil || !strings.Contains(err.Error(), "slug") {
		t.Errorf("from a file: %v", err)
	}
}

func TestMalformedNameIsRefusedInAFileButSparesTheRestOfAMarket(t *testing.T) {
	file := []byte(`{"required_images": ["a"], "required_remote_resources": [{"type": "HF", "url": "a b"}]}`)
	if got, err := Requirements(file, jobspec.RequirementsOptions{IgnoreUnknown: true}); err != nil || len(got.Images) != 1 {
		t.Errorf("from a market: %+v, %v", got, err)
	}
	if _, err := Requirements(file, jobspec.RequirementsOptions{}); err == nil || !strings.Contains(err.Error(), "[0].repo: must be") {
		t.Errorf("from a file: %v", err)
	}
}

// An answer that is no list must not pass for an empty one, which would free everything.
func TestBadRequirementsAreRefusedWithTheirPlace(t *testing.T) {
	for file, want := range map[string]string{
		``:                          "empty",
		`{}`:                        "required_images",
		`{"error": "try later"}`:    "required_images",
		`<html>Sign in</html>`:      "required_images",
		`[]`:                        "required_images",
		`{"required_images": "a"}`:  "required_images",
		`{"required_images": [1]}`:  "required_images[0]",
		`{"required_images": [""]}`: "required_images[0]",
		`{"required_images": ["a", {"password": "marker"}]}`:                         "required_images[1]",
		`{"required_images": ["https://me:marker@r.test/a"]}`:                        "required_images[0]",
		`{"required_remote_resources": [{"type": "FTP"}]}`:                           "required_remote_resources[0].type",
		`{"required_remote_resources": [{"type": "S3"}]}`:                            "required_remote_resources[0].url",
		`{"required_remote_resources": [{"type": "S3", "url": "?marker"}]}`:          "required_remote_resources[0].url",
		`{"required_images": ["a"` + strings.Repeat(`, "a"`, maxRequirements) + `]}`: "at most 1000",
	} {
		_, err := Requirements([]byte(file), jobspec.RequirementsOptions{IgnoreUnknown: true})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "marker") {
			t.Errorf("%.80s: %v, want an error with %q", file, err, want)
		}
	}
}
