package source

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/download/downloadtest"
)

func hub(s model.HFSource) model.Download { return model.Download{HuggingFace: &s} }

func ollama(name string) model.Download {
	return model.Download{Ollama: &model.OllamaSource{Model: name}}
}

// answer makes a server say the same to everything.
func answer(s *downloadtest.Server, text string) {
	s.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { _, _ = io.WriteString(w, text) })
}

var repository = tree{
	".gitattributes": "*.bin filter=lfs", "config.json": "{}", "empty": "", "odd name #1?%+é.txt": "odd",
	"model.safetensors": strings.Repeat("weights ", 20), "vae/config.json": "[]", "vae/model.bin": "small", "vae2/x": "x",
}

func TestHubGivesARepositoryOrSomeOfIt(t *testing.T) {
	w := newWorld(t)
	first := w.hub.Commit("o/n", "main", tree{"old": "old"})
	w.hub.Commit("o/n", "main", repository)
	w.hub.Commit("o/n", "refs/pr/1", tree{"pr": "pr"})
	w.yields(hub(model.HFSource{Repo: "o/n"}), repository)
	w.yields(hub(model.HFSource{Repo: "o/n", Revision: first}), tree{"old": "old"})
	w.yields(hub(model.HFSource{Repo: "o/n", Revision: "refs/pr/1"}), tree{"pr": "pr"})
	w.yields(hub(model.HFSource{Repo: "o/n", Files: []string{"./config.json", "vae/", "config.json"}}),
		tree{"config.json": "{}", "vae/config.json": "[]", "vae/model.bin": "small"})
}

func TestHubHasDatasetsAndModelsWithoutOwner(t *testing.T) {
	w := newWorld(t)
	w.hub.Commit("o/n", "main", tree{"a": "a"})
	// As the real one does for a repository that has moved.
	moved := strings.NewReplacer("/api/datasets/d/set/", "/api/models/o/n/", "/datasets/d/set/resolve/", "/o/n/resolve/", "/gpt2/", "/o/n/")
	w.hub.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if to := moved.Replace(r.RequestURI); to != r.RequestURI {
			http.Redirect(rw, r, to, http.StatusTemporaryRedirect)
		} else {
			next.ServeHTTP(rw, r)
		}
	})
	w.hub.Gate("o/n", "hunter2")
	w.yields(hub(model.HFSource{Repo: "datasets/d/set", Token: "hunter2"}), tree{"a": "a"})
	w.yields(hub(model.HFSource{Repo: "gpt2", Token: "hunter2"}), tree{"a": "a"})
}

func TestPushDuringADownloadDoesNotMixCommits(t *testing.T) {
	w := newWorld(t)
	w.hub.Commit("o/n", "main", repository)
	w.hub.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(rw, r)
		w.hub.Commit("o/n", "main", tree{"config.json": "new"})
	})
	w.yields(hub(model.HFSource{Repo: "o/n"}), repository)
}

// relink points a Link header at another server.
type relink struct {
	http.ResponseWriter
	to string
}

func (l relink) Write(data []byte) (int, error) {
	if link := l.Header().Get("Link"); link != "" {
		l.Header().Set("Link", regexp.MustCompile(`http://[^/]*`).ReplaceAllString(link, l.to))
	}
	return l.ResponseWriter.Write(data)
}

func TestTokenGoesToTheHubAlone(t *testing.T) {
	w := newWorld(t)
	w.hub.Commit("o/n", "main", repository)
	w.hub.Gate("o/n", "hunter2")
	w.hub.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(relink{rw, w.hub.Storage}, r)
	})
	w.yields(hub(model.HFSource{Repo: "o/n", Token: "hunter2\r\n"}), repository)
	for _, r := range w.hub.Requests() {
		if toHub, hasToken := "http://"+r.Host == w.hub.URL, r.Header.Get("Authorization") != ""; toHub != hasToken {
			t.Errorf("%s%s: has the token: %v", r.Host, r.URL, hasToken)
		}
	}
}

func TestHubsRefusalsSayTheWayOut(t *testing.T) {
	w := newWorld(t)
	id := w.hub.Commit("o/n", "main", repository)
	w.fails(hub(model.HFSource{Repo: "o/other"}), 401, w.hub.URL+"/api/models/o/other/revision/main", "accessToken")
	w.fails(hub(model.HFSource{Repo: "o/other", Token: "hunter2"}), 404, "RepoNotFound", "check repo")
	w.fails(hub(model.HFSource{Repo: "o/n", Revision: "v9"}), 404, "check revision")
	w.fails(hub(model.HFSource{Repo: "o/n", Files: []string{"config"}}), 404, "/o/n/resolve/"+id+"/config", "no such file")
	for _, repo := range []string{"../x", "o/n/../../x", "o/n?x=1", "https://hub.example.org/o/n", "o/n/extra"} {
		w.fails(hub(model.HFSource{Repo: repo}), 0, "owner/name")
	}
	w.hub.Gate("o/n", "right")
	w.fails(hub(model.HFSource{Repo: "o/n"}), 401, "GatedRepo", "terms")
	w.fails(hub(model.HFSource{Repo: "o/n", Token: "hunter2"}), 403, "GatedRepo")
	answer(&w.hub.Server, "<html>")
	w.fails(hub(model.HFSource{Repo: "o/n"}), 0, "does not answer as Hugging Face does")
}

func TestHubsAndOllamasFilesAreChecked(t *testing.T) {
	w := newWorld(t)
	w.hub.Commit("o/n", "main", repository)
	w.ollama.Push("tiny", "weights")
	w.hub.Intercept(downloadtest.Garble)
	w.ollama.Intercept(downloadtest.Garble)
	w.fails(hub(model.HFSource{Repo: "o/n", Files: []string{"config.json"}}), 0, "config.json", "corrupt", "Git id")
	w.fails(hub(model.HFSource{Repo: "o/n", Files: []string{"model.safetensors"}}), 0, "corrupt", "SHA-256")
	w.fails(ollama("tiny"), 0, "/v2/library/tiny/blobs/sha256:", "corrupt")
}

func TestOperatorsEndpointCannotRedirectIntoAClosedRange(t *testing.T) {
	w := newWorld(t)
	w.allow()
	w.hub.Commit("o/n", "main", repository)
	w.yields(hub(model.HFSource{Repo: "o/n", Files: []string{"config.json"}}), tree{"config.json": "{}"})
	w.fails(hub(model.HFSource{Repo: "o/n"}), 0, "allow-outbound")
	// The user's own spelling of that endpoint is not the operator's.
	w.fails(s3At(w.s3.URL+"/b"), 0, "allow-outbound")
	w.fails(ollama(w.ollama.URL+"/library/tiny"), 0, "allow-outbound")
}

func TestOllamaModelIsLaidOutAsOllamasStore(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"tiny", "llama3.2:1b-instruct-q4_K_M", "someone/model:7b"} {
		w.yields(ollama(name), w.ollama.Push(name, strings.Repeat(name, 9)))
	}
	store := w.ollama.Push("tiny:1", "weights")
	w.yields(ollama("registry.ollama.ai/library/tiny:1"), store)

	const manifest = "manifests/registry.ollama.ai/library/tiny/1"
	store["manifests/"+strings.TrimPrefix(w.ollama.URL, "http://")+"/library/tiny/1"] = store[manifest]
	delete(store, manifest)
	w.yields(ollama(w.ollama.URL+"/library/tiny:1"), store)
}

func TestOllamasRefusalsSayTheWayOut(t *testing.T) {
	w := newWorld(t)
	w.fails(ollama("absent:1"), 404, w.ollama.URL+"/v2/library/absent/manifests/1", "MANIFEST_UNKNOWN", "name and tag")
	for _, name := range []string{"a b", "tiny:", "../tiny", "tiny:..", "a/b/c/d", "tiny@sha256:00"} {
		w.fails(ollama(name), 0, "name:tag")
	}
	answer(&w.ollama.Server, `{"layers":[]}`)
	w.fails(ollama("tiny"), 0, "not the manifest of a model")
}
