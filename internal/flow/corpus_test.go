package flow

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

// Nosana's own files count too, if they have been put beside the repository.
func TestEveryJobFileCompilesAndItsPlanHasWhatItAsksFor(t *testing.T) {
	var paths []string
	for pattern, own := range map[string]bool{
		"../../examples/*.json": true, "../../examples/*.yaml": true,
		"../../test/e2e/testdata/*.json": true, "../../../shared/data/nosana-corpus/*.json": false,
	} {
		found, _ := filepath.Glob(pattern)
		if own && len(found) == 0 {
			t.Fatalf("there is no %s", pattern)
		}
		paths = append(paths, found...)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			file, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			definition, problems := jobspec.Parse(file, jobspec.Options{})
			if err := problems.Err(); err != nil {
				t.Fatal(err)
			}
			compiled, err := Compile(definition, Overrides{})
			if err != nil {
				t.Fatal(err)
			}
			if filepath.Ext(path) == ".json" {
				checkPlan(t, file, &compiled.Plan)
			}
		})
	}
	t.Logf("compiled %d files", len(paths))
}

// checkPlan reads the file without jobspec, so that a field which that drops shows.
func checkPlan(t *testing.T, file []byte, plan *model.Plan) {
	var asked struct {
		Meta struct {
			Needs struct {
				MiB  int64    `json:"vram_total_mb"`
				GiB  int64    `json:"required_vram"`
				CUDA []string `json:"required_cuda"`
			} `json:"system_requirements"`
		}
		Global struct{ GPU bool }
		Ops    []struct {
			Type string
			Args struct {
				GPU       bool
				Output    string
				Expose    json.RawMessage
				Resources []json.RawMessage
			}
		}
	}
	if err := json.Unmarshal(file, &asked); err != nil {
		t.Fatal(err)
	}
	type facts struct {
		GPU, Exposes, Output bool
		Downloads            int
	}
	var gpu *model.GPUDemand
	for i, op := range asked.Ops {
		if op.Type != string(jobspec.OpContainer) {
			continue
		}
		args, task := op.Args, plan.Tasks[i]
		want := facts{args.GPU || asked.Global.GPU, args.Expose != nil, args.Output != "", len(args.Resources)}
		if needs := asked.Meta.Needs; want.GPU {
			gpu = &model.GPUDemand{VRAM: max(needs.MiB<<20, needs.GiB<<30), CUDA: needs.CUDA}
		}
		got := want // of an op that reads results, the rest is known only when it starts
		got.GPU = task.UsesGPU
		if task.Template == nil || !strings.Contains(string(task.Template.Args), ".results.") {
			action, err := Resolve(plan, i, Scope{Job: "job", Node: "node", Namespace: "default"})
			if err != nil {
				t.Fatalf("op %d: %v", i, err)
			}
			c := action.Container
			got = facts{task.UsesGPU, len(c.Ports) > 0, c.Output != "", len(c.Downloads)}
		}
		if got != want {
			t.Errorf("op %d has %+v, want %+v", i, got, want)
		}
	}
	if diff := cmp.Diff(gpu, plan.GPU); diff != "" {
		t.Errorf("GPUs (-want +got):\n%s", diff)
	}
}
