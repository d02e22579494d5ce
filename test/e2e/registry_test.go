package e2e

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
)

const (
	registryUser     = "miller"
	registryPassword = "s3cret-Marker-pw"
	passwordHash     = "$2b$04$zz2mHKl6WT.j7jAiLJi51.Y.CW.WsJEXIPoyPwk5UyD3fVMu5rAti" // bcrypt
)

// A registry is the distribution's docker-registry, with a password, behind a
// proxy on loopback that counts downloads and can stall them.
type registry struct {
	t     *testing.T
	host  string
	front *httptest.Server

	mu        sync.Mutex // guards the fields below
	downloads map[string]int
	stall     *stall
}

// A stall holds the downloads of one blob halfway.
type stall struct {
	blob    it.Blob
	reached chan struct{}
	reach   func()
	resumed chan struct{}
}

func registryProgram(t *testing.T) string {
	t.Helper()
	tools := os.Getenv("BERTH_TOOLS")
	if cache, err := os.UserCacheDir(); tools == "" && err == nil {
		tools = filepath.Join(cache, "berth-tools")
	}
	for _, name := range []string{filepath.Join(tools, "docker-registry/usr/bin/docker-registry"), "docker-registry"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatalf("docker-registry is neither under %s nor on PATH; `make test` provides it", tools)
	return ""
}

func newRegistry(t *testing.T) *registry {
	t.Helper()
	dir, err := os.MkdirTemp("", "registry-") // t.TempDir is too long for a socket
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	check(t, os.WriteFile(dir+"/htpasswd", []byte(registryUser+":"+passwordHash+"\n"), 0o600))
	check(t, os.WriteFile(dir+"/config.yml", fmt.Appendf(nil, `version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %[1]s/data}}
http: {net: unix, addr: %[1]s/socket, relativeurls: true}
auth: {htpasswd: {realm: test, path: %[1]s/htpasswd}}
`, dir), 0o600))
	server := start(t, exec.Command(registryProgram(t), "serve", dir+"/config.yml"))
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", dir+"/socket")
	}
	if !inTime(func() bool {
		conn, err := dial(t.Context(), "", "")
		return err == nil && conn.Close() == nil
	}) {
		t.Fatalf("the registry did not come up: %s", server.stderr.String())
	}

	r := &registry{t: t, downloads: map[string]int{}}
	r.front = httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:        func(p *httputil.ProxyRequest) { p.Out.URL.Scheme, p.Out.URL.Host = "http", p.In.Host },
		Transport:      &http.Transport{DialContext: dial},
		ModifyResponse: r.observe,
		FlushInterval:  -1,
		ErrorLog:       log.New(io.Discard, "", 0),
	})
	r.host = r.front.Listener.Addr().String()
	t.Cleanup(r.stop)
	return r
}

func (r *registry) observe(response *http.Response) error {
	request := response.Request
	_, digest, isBlob := strings.Cut(request.URL.Path, "/blobs/")
	if !isBlob || request.Method != http.MethodGet || response.StatusCode >= http.StatusMultipleChoices {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.downloads[digest]++
	if s := r.stall; s != nil && s.blob.Digest.String() == digest {
		wait := readerFunc(func([]byte) (int, error) {
			s.reach()
			select {
			case <-s.resumed:
			case <-request.Context().Done():
			}
			return 0, io.EOF
		})
		body := response.Body
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(io.LimitReader(body, s.blob.Size/2), wait, body), body}
	}
	return nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// hold stalls the downloads of a blob until resume is called. await returns
// once one has been stalled.
func (r *registry) hold(blob it.Blob) (await, resume func()) {
	s := &stall{blob: blob, reached: make(chan struct{}), resumed: make(chan struct{})}
	s.reach = sync.OnceFunc(func() { close(s.reached) })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stall = s
	return func() {
		r.t.Helper()
		eventually(r.t, "the download is half done", func() bool {
			select {
			case <-s.reached:
				return true
			default:
				return false
			}
		})
	}, func() { close(s.resumed) }
}

func (r *registry) downloadsOf(blob it.Blob) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.downloads[blob.Digest.String()]
}

// stop makes the registry refuse connections.
func (r *registry) stop() {
	r.front.CloseClientConnections()
	r.front.Close()
}

func (r *registry) push(name string, img it.Image) (ref, digest string) {
	r.t.Helper()
	ref = r.host + "/" + name
	return ref, img.Push(r.t, ref, registryUser, registryPassword)
}

// login leaves what `docker login` would.
func (b *berth) login(r *registry, password string) {
	b.write(".docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.host, basicAuth(password)))
}

func basicAuth(password string) string {
	request := &http.Request{Header: http.Header{}}
	request.SetBasicAuth(registryUser, password)
	return strings.TrimPrefix(request.Header.Get("Authorization"), "Basic ")
}

func authentication(password string) fields {
	return fields{"docker": fields{"username": registryUser, "password": password}}
}
