package downloadtest

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// HuggingFace is a hub of model repositories. Files that end in .safetensors,
// .bin or .gguf are in LFS, and come from Storage.
type HuggingFace struct {
	Server
	// commits is by "repo@revision", for names and commit ids alike.
	commits map[string]commit
	tokens  map[string]string
}

type commit struct {
	id    string
	files map[string]string
}

// NewHuggingFace starts an empty hub.
func NewHuggingFace(t testing.TB) *HuggingFace {
	h := &HuggingFace{commits: map[string]commit{}, tokens: map[string]string{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/models/{owner}/{name}/revision/{revision}", h.at(h.serveRevision))
	mux.HandleFunc("GET /api/models/{owner}/{name}/tree/{revision}", h.at(h.serveTree))
	files := http.NewServeMux()
	files.HandleFunc("GET /{owner}/{name}/resolve/{revision}/{path...}", h.at(h.serveFile))
	mux.Handle("/", files)
	h.start(t, mux.ServeHTTP)
	return h
}

// Commit makes a branch hold exactly these files, and returns the commit's id.
func (h *HuggingFace) Commit(repo, branch string, files map[string]string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := commit{fmt.Sprintf("%x", sha1.Sum([]byte(strconv.Itoa(len(h.commits))))), maps.Clone(files)}
	h.commits[repo+"@"+branch], h.commits[repo+"@"+c.id] = c, c
	return c.id
}

// Gate lets only the bearer of a token download a repository's files. Anyone
// can still list them.
func (h *HuggingFace) Gate(repo, token string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tokens[repo] = token
}

func repoOf(r *http.Request) string { return r.PathValue("owner") + "/" + r.PathValue("name") }

func hubError(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": code})
}

func (h *HuggingFace) at(serve func(http.ResponseWriter, *http.Request, commit)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		c, found := h.commits[repoOf(r)+"@"+r.PathValue("revision")]
		known := slices.ContainsFunc(slices.Collect(maps.Keys(h.commits)), func(k string) bool { return strings.HasPrefix(k, repoOf(r)+"@") })
		h.mu.Unlock()
		switch {
		case found:
			serve(w, r, c)
		case known:
			hubError(w, http.StatusNotFound, "RevisionNotFound")
		case r.Header.Get("Authorization") == "": // it might be private
			hubError(w, http.StatusUnauthorized, "RepoNotFound")
		default:
			hubError(w, http.StatusNotFound, "RepoNotFound")
		}
	}
}

func (h *HuggingFace) serveRevision(w http.ResponseWriter, r *http.Request, c commit) {
	_ = json.NewEncoder(w).Encode(map[string]string{"id": repoOf(r), "sha": c.id})
}

func inLFS(name string) bool {
	return slices.Contains([]string{".safetensors", ".bin", ".gguf"}, path.Ext(name))
}

func blobID(content string) string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
}

func sha256Of(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func (h *HuggingFace) serveTree(w http.ResponseWriter, r *http.Request, c commit) {
	type pointer struct {
		OID  string `json:"oid"`
		Size int    `json:"size"`
	}
	type entry struct {
		Type string `json:"type"`
		Path string `json:"path"`
		pointer
		LFS *pointer `json:"lfs,omitempty"`
	}
	entries := map[string]entry{}
	for name, content := range c.files {
		e := entry{Type: "file", Path: name, pointer: pointer{blobID(content), len(content)}}
		if inLFS(name) {
			e.OID, e.LFS = blobID("pointer to "+sha256Of(content)), &pointer{sha256Of(content), len(content)}
		}
		entries[name] = e
		if dir := path.Dir(name); dir != "." {
			entries[dir] = entry{Type: "directory", Path: dir, pointer: pointer{OID: blobID(dir)}}
		}
	}
	query, page := r.URL.Query(), []entry{}
	recursive, _ := strconv.ParseBool(query.Get("recursive"))
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if name < query.Get("cursor") || !recursive && strings.Contains(name, "/") {
			continue
		}
		if len(page) == pageSize {
			query.Set("cursor", name)
			w.Header().Set("Link", fmt.Sprintf(`<%s%s?%s>; rel="next"`, h.URL, r.URL.EscapedPath(), query.Encode()))
			break
		}
		page = append(page, entries[name])
	}
	_ = json.NewEncoder(w).Encode(page)
}

func (h *HuggingFace) serveFile(w http.ResponseWriter, r *http.Request, c commit) {
	h.mu.Lock()
	token, gated := h.tokens[repoOf(r)]
	h.mu.Unlock()
	w.Header().Set("X-Repo-Commit", c.id)
	content, found := c.files[r.PathValue("path")]
	switch bearer := r.Header.Get("Authorization"); {
	case gated && bearer == "":
		hubError(w, http.StatusUnauthorized, "GatedRepo")
	case gated && bearer != "Bearer "+token:
		hubError(w, http.StatusForbidden, "GatedRepo")
	case !found:
		hubError(w, http.StatusNotFound, "EntryNotFound")
	case inLFS(r.PathValue("path")):
		w.Header().Set("X-Linked-Etag", strconv.Quote(sha256Of(content)))
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
		h.redirect(w, r, sha256Of(content), content, http.StatusFound)
	default:
		w.Header().Set("ETag", strconv.Quote(blobID(content)))
		h.serveContent(w, r, content)
	}
}
