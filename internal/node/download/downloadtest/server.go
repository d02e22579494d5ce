// Package downloadtest has local stand-ins for S3, Hugging Face and Ollama's
// registry. Each follows its service's protocol as far as downloads use it,
// pages its listings, and listens on loopback until the test ends.
//
//	s3 := downloadtest.NewS3(t)
//	s3.Put("models", "flux/a.bin", "content")
//	// berth server --s3-endpoint s3.URL, then s3://models/flux; or
//	// --allow-outbound 127.0.0.1, then s3.URL+"/models/flux".
//	// s3://nos-ai-models-qllsn32u/x and https://models.nosana.io/x both lead to
//	// the bucket downloadtest.NosanaBucket when --s3-endpoint is set.
//
//	hub := downloadtest.NewHuggingFace(t) // --hf-endpoint hub.URL
//	hub.Commit("owner/name", "main", map[string]string{"config.json": "{}"})
//
//	ollama := downloadtest.NewOllama(t) // --ollama-endpoint ollama.URL
//	ollama.Push("tiny:1", "weights")
//
// Every server counts what it has sent, and takes faults through Intercept.
package downloadtest

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// pageSize is small, so that every test pages.
const pageSize = 3

// A Server is what the stand-ins have in common.
type Server struct {
	// URL is http://127.0.0.1:PORT. Storage is another such address, to which
	// Hugging Face and Ollama redirect for large files.
	URL, Storage string

	sent      atomic.Int64
	mu        sync.Mutex // guards the fields below, and those of the embedding server
	intercept Interceptor
	requests  []*http.Request
	stored    map[string]string
}

// An Interceptor answers a request itself, or calls next.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

func (s *Server) start(t testing.TB, handler http.HandlerFunc) {
	s.stored = map[string]string{}
	s.URL, s.Storage = s.listen(t, handler), s.listen(t, s.serveStored)
}

func (s *Server) listen(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		intercept := s.intercept
		s.requests = append(s.requests, r.Clone(r.Context()))
		s.mu.Unlock()
		if intercept == nil {
			handler(w, r)
		} else {
			intercept(w, r, handler)
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// Intercept puts f before every later request, to URL or Storage. Nil ends that.
func (s *Server) Intercept(f Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = f
}

// Requests returns every request so far.
func (s *Server) Requests() []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Sent counts the bytes of files' contents that have been sent.
func (s *Server) Sent() int64 { return s.sent.Load() }

// redirect sends the client to a signed address of the content on Storage.
func (s *Server) redirect(w http.ResponseWriter, r *http.Request, digest, content string, status int) {
	s.mu.Lock()
	s.stored["/"+digest] = content
	s.mu.Unlock()
	http.Redirect(w, r, s.Storage+"/"+digest+"?Signature=storage-signature", status)
}

func (s *Server) serveStored(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	content, ok := s.stored[r.URL.Path]
	s.mu.Unlock()
	switch {
	case r.Header.Get("Authorization") != "":
		http.Error(w, "only one kind of authentication is allowed", http.StatusBadRequest)
	case !ok || r.URL.Query().Get("Signature") == "":
		http.Error(w, "access denied", http.StatusForbidden)
	default:
		s.serveContent(w, r, content)
	}
}

// serveContent honours ranges and conditions.
func (s *Server) serveContent(w http.ResponseWriter, r *http.Request, content string) {
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(counter{w, &s.sent}, r, "", time.Time{}, strings.NewReader(content))
}

type counter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (c counter) Write(data []byte) (int, error) {
	c.sent.Add(int64(len(data)))
	n, err := c.ResponseWriter.Write(data)
	c.sent.Add(int64(n - len(data)))
	return n, err
}

// Cut returns a writer that sends n bytes of a longer body, calls then, and
// breaks the connection.
func Cut(w http.ResponseWriter, n int, then func()) http.ResponseWriter { return &cutter{w, n, then} }

type cutter struct {
	http.ResponseWriter
	left int
	then func()
}

func (c *cutter) Write(data []byte) (int, error) {
	if len(data) <= c.left {
		c.left -= len(data)
		return c.ResponseWriter.Write(data)
	}
	_, _ = c.ResponseWriter.Write(data[:c.left])
	_ = http.NewResponseController(c.ResponseWriter).Flush()
	c.then()
	panic(http.ErrAbortHandler)
}

// Garble is an Interceptor that changes the contents of files, but not their lengths.
func Garble(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(garbler{w}, r) }

type garbler struct{ http.ResponseWriter }

func (g garbler) Write(data []byte) (int, error) {
	if len(data) > 0 && g.Header().Get("Content-Type") == "application/octet-stream" {
		data = slices.Clone(data)
		data[0]++
	}
	return g.ResponseWriter.Write(data)
}
