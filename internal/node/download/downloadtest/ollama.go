package downloadtest

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// Ollama is a registry of models. Blobs come from Storage.
type Ollama struct {
	Server
	// manifests is by "namespace/name:tag", and blobs by digest.
	manifests, blobs map[string]string
}

// NewOllama starts an empty registry.
func NewOllama(t testing.TB) *Ollama {
	o := &Ollama{manifests: map[string]string{}, blobs: map[string]string{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v2/{owner}/{name}/manifests/{tag}", o.serveManifest)
	mux.HandleFunc("GET /v2/{owner}/{name}/blobs/{digest}", o.serveBlob)
	o.start(t, mux.ServeHTTP)
	return o
}

// Push stores a model, named as [namespace/]name[:tag]. It returns the files
// that Ollama's own store has for it, by path.
func (o *Ollama) Push(model, weights string) map[string]string {
	name, tag, _ := strings.Cut(model, ":")
	if tag = cmp.Or(tag, "latest"); !strings.Contains(name, "/") {
		name = "library/" + name
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	store := map[string]string{}
	blob := func(mediaType, content string) string {
		digest := sha256Of(content)
		o.blobs["sha256:"+digest], store["blobs/sha256-"+digest] = content, content
		return fmt.Sprintf(`{"mediaType":%q,"digest":"sha256:%s","size":%d}`, mediaType, digest, len(content))
	}
	manifest := fmt.Sprintf(`{"schemaVersion":2,"mediaType":"application/vnd.docker.distribution.manifest.v2+json","config":%s,"layers":[%s,%s]}`,
		blob("application/vnd.docker.container.image.v1+json", `{"model_format":"gguf"}`),
		blob("application/vnd.ollama.image.model", weights),
		blob("application/vnd.ollama.image.template", "{{ .Prompt }}"))
	o.manifests[name+":"+tag], store["manifests/registry.ollama.ai/"+name+"/"+tag] = manifest, manifest
	return store
}

func registryError(w http.ResponseWriter, code string) {
	w.WriteHeader(http.StatusNotFound)
	fmt.Fprintf(w, `{"errors":[{"code":%q}]}`, code)
}

func (o *Ollama) serveManifest(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	manifest, found := o.manifests[repoOf(r)+":"+r.PathValue("tag")]
	o.mu.Unlock()
	if !found {
		registryError(w, "MANIFEST_UNKNOWN")
		return
	}
	fmt.Fprint(w, manifest)
}

func (o *Ollama) serveBlob(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	content, found := o.blobs[r.PathValue("digest")]
	o.mu.Unlock()
	if !found {
		registryError(w, "BLOB_UNKNOWN")
		return
	}
	o.redirect(w, r, sha256Of(content), content, http.StatusTemporaryRedirect)
}
