package e2e

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/node/download/downloadtest"
)

// Nosana's files are not ours to ship. They run too if they lie beside the repository.
const corpus = repository + "/../shared/data/nosana-corpus"

func TestJobFilesOfEveryShapeRunUnchanged(t *testing.T) {
	t.Parallel()
	world := newStandInWorld(t)
	run := func(dir string, samples map[string]func(*sample)) {
		for name, test := range samples {
			file, err := filepath.Abs(filepath.Join(dir, name+".json"))
			check(t, err)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s := &sample{standInWorld: world, path: file}
				s.web = &web{world.in(t), world.address, world.client}
				test(s)
			})
		}
	}
	run("testdata", ownSamples())
	if _, err := os.Stat(corpus); err == nil {
		run(corpus, batchSamples())
		run(corpus, serverSamples())
	}
}

func ownSamples() map[string]func(*sample) {
	return map[string]func(*sample){
		"batch": func(s *sample) {
			s.hub.Commit("own/base", "main", map[string]string{"weights.bin": "weights", "README": "not asked for"})
			ops := s.finish(0, "volume=success flaky=success train=success")
			equal(s.t, "restarts", ops[1].Diagnostics.State.RestartCount, 2)
			equal(s.t, "results", ops[2].Results, fields{"loss": []any{"2"}})
			equal(s.t, "log", ops[2].log("stdout"), "loss=1\n/dev/nvidiactl\n")
			s.kept("model", "ahoy\nahoy\nahoy\nweights")
		},
		"model-server": func(s *sample) {
			s.s3.Put("own", "scripts/start.sh", `exec serve "$@"`)
			store := s.ollama.Push("own:1", "own weights")
			s.submit()
			s.online(0)
			s.logs(0, "started with: --port 7000 own:1")
			s.serves(0, 7000, "/tmp", map[string]string{"post": `/warm {"say":"hi"}` + "\n"})
			s.serves(0, 7000, ollamaStore, store)
			s.hasGPUs(2)
		},
		"services": func(s *sample) {
			s.submit()
			s.logs(2, fmt.Sprintf("backend is %s-1\n%[1]s-1 is %[1]s-1\n", s.id))
			s.serves(2, 81, "/etc", map[string]string{"hostname": s.id + "-2\n"})
			s.hasGPUs(0, 0, 0)
		},
	}
}

func batchSamples() map[string]func(*sample) {
	return map[string]func(*sample){
		"template-hello-world": func(s *sample) {
			equal(s.t, "log", s.finish(0, "Hello-world=success")[0].log("stdout"), "hello world\n")
			s.hasGPUs(1)
		},
		"cli-job-definition": func(s *sample) {
			ops := s.finish(0, "create-volume=success run-from-cli=success run-from-cli-2=success")
			equal(s.t, "log", ops[2].log("stdout"), "Hello World\n/home\n")
		},
		"cli-result-extracting": func(s *sample) {
			results := s.finish(0, "hello-world=success")[0].Results
			contains(s.t, "result of a bad pattern", fmt.Sprint(results["throw-error"]), "SyntaxError")
			for name, want := range map[string]int{"detected-gpu-stderr": 1, "detected-gpu-all-std": 2, "empty-result": 0} {
				equal(s.t, "matches of "+name, len(results[name].([]any)), want)
			}
			contains(s.t, "result from stderr", fmt.Sprint(results["detected-gpu-stderr"]), "RTX 3070")
		},
		"cli-restart-policy": func(s *sample) {
			o := s.finish(1, "restart-policy-test=failed")[0]
			equal(s.t, "log", o.log("stdout"), strings.Repeat("Starting\nNatural exit\n", 4))
		},
		"cli-output": func(s *sample) {
			s.finish(0, "test-output-folder=success")
			s.kept("file.txt", "test-output\n")
		},
		"cli-specs-and-network-job": func(s *sample) {
			ops := s.finish(0, "system-info=success network-info=success gpu-info=success")
			equal(s.t, "logs", ops[0].log("stdout")+ops[1].log("stdout")+ops[2].log("stdout"), "system 1\nnetwork 1\n/dev/nvidiactl\n")
			equal(s.t, "the second op's group ran last", *ops[1].StartTime >= *ops[2].EndTime, true)
			s.hasGPUs(0, 0, 1)
		},
		"cli-resource-test-files-huggingface": func(s *sample) {
			s.hub.Commit("TinyLlama/TinyLlama-1.1B-Chat-v1.0", "main", map[string]string{"model.safetensors": "weights", "config.json": "{}"})
			equal(s.t, "log", s.finish(0, "huggingface=success")[0].log("stdout"), "config.json\nmodel.safetensors\n")
		},
		// The quotes that its first op prints around a list make that no JSON.
		"cli-job-literals": func(s *sample) {
			ops := s.finish(2, "literal-setter=success run-selected-job=failed")
			contains(s.t, "results", fmt.Sprint(ops[0].Results["cmd"]), "[--model deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B --served-model-name")
			contains(s.t, "log", ops[1].log("nodeerr"), "expose[1]", "not a JSON array")
		},
	}
}

func serverSamples() map[string]func(*sample) {
	return map[string]func(*sample){
		"template-deepseek-r1-1.5b": func(s *sample) {
			s.submit()
			contains(s.t, "check", s.get(s.online(0)+"/tmp/post").body, `/v1/chat/completions {"model":"DeepSeek-R1-Distill-Qwen-1.5B"`)
			s.logs(0, "started with: --model deepseek-ai/")
			s.hasGPUs(1)
		},
		"template-gemma3-4b": func(s *sample) {
			store := s.ollama.Push("gemma3:4b-it-qat", "gemma")
			s.submit()
			s.online(0)
			s.serves(0, 11434, ollamaStore, store)
		},
		"template-openclaw-gpt-20b": func(s *sample) {
			s.s3.Put(downloadtest.NosanaBucket, "OpenClaw/entrypoint.sh", `PORTS=18789 exec serve "$@" $OPENCLAW_MODEL`)
			store := s.ollama.Push("gpt-oss:20b", "gpt")
			s.submit("--var", "OPENCLAW_GATEWAY_TOKEN=mine")
			s.serves(0, 18789, ollamaStore, store)
			s.logs(0, "--token mine gpt-oss:20b")
		},
		"template-comfyui-sd15": func(s *sample) {
			s.s3.Put(downloadtest.NosanaBucket, "stable-diffusion/1.5/v1.ckpt", "checkpoint")
			s.submit()
			s.serves(0, 8188, "/comfyui/models/checkpoints", map[string]string{"v1.ckpt": "checkpoint"})
		},
		"cli-resource-test-files-wan-comfyui": func(s *sample) {
			// The file names what the hub must have: six files of two repositories, for four targets.
			text, err := os.ReadFile(s.path)
			check(s.t, err)
			repos, want := map[string]map[string]string{}, map[string]string{}
			for _, r := range decode[struct {
				Ops []struct {
					Args struct{ Resources []hubResource }
				}
			}](s.t, string(text)).Ops[0].Args.Resources {
				if repos[r.Repo] == nil {
					repos[r.Repo] = map[string]string{}
				}
				for _, name := range r.Files {
					repos[r.Repo][name], want[path.Join(r.Target, name)] = name, name
				}
			}
			for repo, files := range repos {
				s.hub.Commit(repo, "main", files)
			}
			equal(s.t, "files", len(want), 6)
			s.submit()
			s.serves(0, 8188, "/", want)
		},
		"cli-nginx-multiple-expose": func(s *sample) {
			const prefix = "hugging-face/llama3.1/70b/4x/models--hugging-quants--Meta-Llama-3.1-70B-Instruct-AWQ-INT4/"
			s.s3.Put(downloadtest.NosanaBucket, prefix+"snapshots/config.json", "{}")
			s.submit()
			for _, port := range []int{3000, 2333} {
				s.serves(0, port, "/app/models", map[string]string{"snapshots/config.json": "{}"})
			}
			s.hasGPUs(1)
		},
		"cli-nginx-multi-ops": func(s *sample) {
			s.submit()
			second := s.online(1)
			equal(s.t, "ops", s.job(s.id).states(), "nginx-1=running nginx-2=running nginx-3=pending")
			s.must("job", "stop", s.id, "--group", "run")
			s.expect(s.online(2)+"/etc/hostname", "200 "+s.id+"-2\n")
			s.expect(second, "410 ended")
		},
		"cli-grpc": func(s *sample) {
			s.s3.Put(downloadtest.NosanaBucket, "router/proto/src/ray/a.proto", "syntax")
			s.submit()
			s.logs(1, fmt.Sprintf("%s-0:50051 is %[1]s-0", s.id))
			s.serves(1, 8080, "/src", map[string]string{"ray/a.proto": "syntax"})
		},
		"cli-worker": func(s *sample) {
			for _, name := range []string{"inbound", "outbound"} {
				s.s3.Put(downloadtest.NosanaBucket, "router/"+name+"-entrypoint.sh", `exec serve "$@"`)
			}
			s.submit()
			s.logs(1, "--token t0ken", "--worker-ip gpustack_worker_1", "http://gpustack_server is "+s.id+"-3")
			host := strings.TrimPrefix(s.url(2, 80), "https://")
			s.logs(2, "started with: "+host+" "+s.id+"-1")
			s.logs(3, "gpustack_server joined-"+host, "gpustack_worker_2 two.test")
			s.hasGPUs(0, 1, 0, 0)
		},
	}
}

type hubResource struct {
	Repo, Target string
	Files        []string
}

const ollamaStore = "/root/.ollama/models"

// A sample is one run of a job file.
type sample struct {
	standInWorld
	path, id string
}

// submit starts the job, which is stopped when the test ends.
func (s *sample) submit(flags ...string) {
	s.t.Helper()
	s.id = s.must(append([]string{"run", "-d", s.path}, flags...)...)
	s.t.Cleanup(func() {
		s.must("job", "stop", s.id)
		s.do("job", "wait", s.id)
	})
}

// finish runs the job to its end.
func (s *sample) finish(code int, statuses string) []opState {
	s.t.Helper()
	s.submit()
	s.do("job", "wait", s.id).exits(code)
	flow := s.result(s.id)
	equal(s.t, "flow", flow.statuses(), "success: "+statuses)
	return flow.OpStates
}

// logs waits for each part in an op's log.
func (s *sample) logs(index int, parts ...string) {
	s.t.Helper()
	s.awaitJob(s.id, fmt.Sprintf("op %d has logged %q", index, parts), func(j jobInfo) bool {
		log := s.do("job", "logs", s.id, j.Ops[index].ID).exits(0).stdout
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(log, part) })
	})
}

// online returns the URL of an op's first port once its checks have passed.
func (s *sample) online(index int) string {
	s.t.Helper()
	job := s.awaitJob(s.id, "the endpoint is ONLINE", func(j jobInfo) bool { return j.Ops[index].Endpoints[0].Status == "ONLINE" })
	return job.Ops[index].Endpoints[0].URL
}

func (s *sample) url(index, port int) string {
	s.t.Helper()
	for _, e := range s.awaitRunning(s.id, index).Endpoints {
		if e.Port == port {
			return e.URL
		}
	}
	s.t.Fatalf("op %d has no URL for port %d", index, port)
	return ""
}

// serves reads files below a directory of the op through the gateway.
func (s *sample) serves(index, port int, dir string, files map[string]string) {
	s.t.Helper()
	url := s.url(index, port)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		s.awaitServing(url+path.Join(dir, name), "200 "+files[name])
	}
}

func (s *sample) hasGPUs(byOp ...int) {
	s.t.Helper()
	var got []int
	for _, o := range s.job(s.id).Ops {
		got = append(got, len(o.GPUs))
	}
	equal(s.t, "GPUs of each op", got, byOp)
}

func (s *sample) kept(name, want string) {
	s.t.Helper()
	s.must("job", "cp", s.id, s.id)
	got, err := os.ReadFile(filepath.Join(s.dir, s.id, name))
	check(s.t, err)
	equal(s.t, "output", string(got), want)
}
