package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/node/download/downloadtest"
)

// modelStores are the three sources of resources, on loopback.
type modelStores struct {
	s3     *downloadtest.S3
	hub    *downloadtest.HuggingFace
	ollama *downloadtest.Ollama
}

func newModelStores(t *testing.T) modelStores {
	return modelStores{downloadtest.NewS3(t), downloadtest.NewHuggingFace(t), downloadtest.NewOllama(t)}
}

// settings point a server at the stores. Two of them redirect to another port of loopback.
func (m modelStores) settings() string { return m.endpoints() + allowLoopback }

func (m modelStores) endpoints() string {
	return fmt.Sprintf("s3-endpoint: %s\nhf-endpoint: %s\nollama-endpoint: %s\n", m.s3.URL, m.hub.URL, m.ollama.URL)
}

func fromS3(address, target string) fields {
	return fields{"type": "S3", "url": address, "target": target}
}

func (o op) fetching(resources ...fields) op { return o.with("resources", resources) }

func also(resource fields, name string, value any) fields {
	resource[name] = value
	return resource
}

func TestResourcesFromEverySourceAreMountedReadOnlyAndCached(t *testing.T) {
	t.Parallel()
	m := newModelStores(t)
	m.s3.Put("models", "sd/a", "s3 ")
	m.s3.Put("more", "deep/b", "merged ")
	m.hub.Commit("owner/name", "main", map[string]string{"config.json": "hub ", "w/model.bin": "lfs "})
	m.ollama.Push("tiny:1", "weights\n")
	b := newBerthWith(t, setup{cold: true, settings: allowLoopback})
	b.env = append(b.env, "AWS_ENDPOINT_URL="+m.s3.URL, "HF_ENDPOINT="+m.hub.URL, "OLLAMA_REGISTRY="+m.ollama.URL)
	b.importImage(busybox, imageWith(t))
	file := b.file(task("a", fmt.Sprintf(`cd /root/.ollama/models && test -s manifests/registry.ollama.ai/library/tiny/1 &&
		cat /data/a /data/deep/b /data/hub/config.json /data/hub/w/model.bin blobs/sha256-%x &&
		! touch /data/new 2>/dev/null && ! touch /data/hub/config.json 2>/dev/null`, sha256.Sum256([]byte("weights\n")))).fetching(
		fromS3("s3://models/sd", "/data/"), fromS3(m.s3.URL+"/more", "/data"),
		fields{"type": "HF", "repo": "owner/name", "target": "/data/hub"}, fields{"type": "Ollama", "model": "tiny:1"}))
	sent := func() int64 { return m.s3.Sent() + m.hub.Sent() + m.ollama.Sent() }

	b.do("run", file).exits(0).prints("a | s3 merged hub lfs weights\n")
	before := sent()
	m.s3.Put("models", "sd/a", "new ")
	b.do("run", file).exits(0).prints("a | new merged hub lfs weights\n")
	equal(t, "bytes fetched by the second job", sent()-before, 4)
}

// testWriters needs a server that is set to use m.
func (b *berth) testWriters(m modelStores) {
	m.s3.Put("config", "d/kept", "shared\n")
	m.s3.Put("config", "gone", "there\n")
	m.ollama.Push("tiny:1", "weights")
	job := func(script string) string {
		return b.file(task("a", "cd /config; "+script).fetching(also(fromS3("s3://config", "/config"), "allowWrite", true), fields{"type": "Ollama", "model": "tiny:1"}))
	}
	id := b.must("run", "-d", job("echo mine >d/kept && rm gone && touch d/new /root/.ollama/models/x && echo written && "+gate+"; cat d/kept"))
	b.awaitLog(id, "written")
	reader := job("cat d/kept gone && test ! -e d/new && test ! -e /root/.ollama/models/x")
	b.do("run", reader).exits(0).prints("a | shared\na | there\n")
	b.release(b.awaitRunning(id, 0))
	b.do("job", "wait", id).exits(0)
	b.awaitLog(id, "mine")
	b.do("run", reader).exits(0).prints("a | shared\na | there\n")

	img := imageWith(b.t)
	img.Config.User = "1234"
	b.importImage("unprivileged", img)
	b.do("run", b.file(task("a", "cd /config && echo more >>d/kept && touch d/new && id -u").with("image", "unprivileged").
		fetching(also(fromS3("s3://config", "/config"), "allowWrite", true)))).exits(0).prints("a | 1234\n")
}

func TestWritesToAResourceStayWithTheirJob(t *testing.T) {
	t.Parallel()
	m := newModelStores(t)
	newBerthWith(t, setup{settings: m.settings()}).testWriters(m)
}

func TestWritesToAResourceStayWithTheirJobWithoutRoot(t *testing.T) {
	newInternet(t)
	m := newModelStores(t)
	newBerthWith(t, setup{settings: m.settings(), user: newUser(t)}).testWriters(m)
}

func TestRunningJobKeepsItsVersionOfAResource(t *testing.T) {
	t.Parallel()
	m := newModelStores(t)
	b := newBerthWith(t, setup{settings: m.settings()})
	m.s3.Put("b", "k", "old\n")
	id := b.must("run", "-d", b.file(task("a", gate+"; cat /data/k").fetching(fromS3("s3://b", "/data"))))
	running := b.awaitRunning(id, 0)
	b.killServer()
	m.s3.Put("b", "k", "new\n")
	b.do("run", b.file(task("a", "cat /data/k").fetching(fromS3("s3://b", "/data")))).exits(0).prints("a | new\n")
	b.release(running)
	b.do("job", "wait", id).exits(0)
	b.awaitLog(id, "old")
	b.settle()
	trees, err := os.ReadDir(filepath.Join(b.home, "node/downloads/trees"))
	check(t, err)
	equal(t, "versions that are kept", len(trees), 1)
}

// halt makes a store's first answer with a file stop after n bytes, until its client goes.
func halt(s *downloadtest.Server, n int) {
	var halted atomic.Bool
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet && r.URL.RawQuery == "" && !halted.Swap(true) {
			w = downloadtest.Cut(w, n, func() { <-r.Context().Done() })
		}
		next.ServeHTTP(w, r)
	})
}

func TestDownloadShowsProgressIsSharedAndResumesAfterAKill(t *testing.T) {
	t.Parallel()
	m := newModelStores(t)
	b := newBerthWith(t, setup{settings: m.settings()})
	content := numbers(400_000)[:2<<20]
	m.s3.Put("b", "k", content)
	halt(&m.s3.Server, 1<<20)
	file := b.file(task("a", "sha256sum </data/k").fetching(fromS3("s3://b", "/data")))

	b.start("run", file).await("berth: downloading s3://b (2")
	terminal, screen := newTerminal(t)
	cmd := b.command("run", file)
	cmd.Stderr = terminal
	start(t, cmd)
	eventually(t, "a bar is half full", func() bool { return strings.Contains(screen.String(), "] 1 MiB / 2 MiB  downloading s3://b") })
	contains(t, "reason", b.latest().Ops[0].Reason, "downloading s3://b: 1 MiB of 2 MiB")
	b.killServer()

	jobs := b.jobs()
	equal(t, "jobs", len(jobs), 2)
	for _, j := range jobs {
		b.do("job", "wait", j.ID).exits(0)
		b.awaitLog(j.ID, fmt.Sprintf("%x", sha256.Sum256([]byte(content))))
	}
	var asked []string
	for _, r := range m.s3.Requests() {
		if r.Method == http.MethodGet && r.URL.Path == "/b/k" {
			asked = append(asked, r.Header.Get("Range"))
		}
	}
	equal(t, "ranges asked for", asked, []string{"", "bytes=1048576-2097151"})
}

func TestJobCanBeStoppedWhileItDownloads(t *testing.T) {
	t.Parallel()
	m := newModelStores(t)
	b := newBerthWith(t, setup{settings: m.settings()})
	m.s3.Put("b", "k", "0123456789")
	halt(&m.s3.Server, 5)
	run := b.start("run", b.file(task("a", "true").fetching(fromS3("s3://b", "/data"))))
	run.await("downloading")
	b.must("job", "stop", b.latest().ID)
	run.wait().exits(130)
}

// It runs alone: another test's shim would inherit its mount, and look like a leftover.
func TestDownloadEvictsOthersToFitOrSaysThatItCannot(t *testing.T) {
	m := newModelStores(t)
	b := newBerthWith(t, setup{cold: true, settings: m.settings() + "\nmin-free-disk: 1"})
	cache := filepath.Join(b.home, "node/downloads")
	check(t, os.MkdirAll(cache, 0o700))
	check(t, syscall.Mount("tmpfs", cache, "tmpfs", 0, "size=3m"))
	defer func() { check(t, syscall.Unmount(cache, syscall.MNT_DETACH)) }()
	b.importImage(busybox, imageWith(t))
	job := func(bucket, script string) string {
		m.s3.Put(bucket, "k", strings.Repeat("x", 2<<20))
		return b.file(task("a", script).fetching(fromS3("s3://"+bucket, "/data")))
	}
	b.do("run", job("first", "true")).exits(0)
	b.settle()
	id := b.must("run", "-d", job("second", gate))
	running := b.awaitRunning(id, 0)
	b.do("run", job("third", "true")).exits(2).says("download s3://third: it needs 2 MiB more", "0 MiB free")
	b.release(running)
	b.do("job", "wait", id).exits(0)
	b.settle()
}

func TestResourceInAClosedRangeIsRefusedUntilTheOperatorAllowsIt(t *testing.T) {
	t.Parallel()
	m, private := newModelStores(t), downloadtest.NewS3(t)
	private.Put("b", "k", "private\n")
	m.s3.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, private.URL+r.RequestURI, http.StatusTemporaryRedirect)
	})
	ops := func(b *berth) string {
		read := func(id, address string) op { return task(id, "cat /data/k").fetching(fromS3(address, "/data")) }
		return b.file(read("address", private.URL+"/b"), read("name", strings.Replace(private.URL, "127.0.0.1", "localhost", 1)+"/b"), read("redirect", "s3://b"))
	}

	guarded := newBerthWith(t, setup{settings: m.endpoints()})
	flow := guarded.flow(2, ops(guarded))
	equal(t, "flow", flow.statuses(), "success: address=failed name=failed redirect=failed")
	for _, o := range flow.OpStates {
		contains(t, "error", o.Errors[0].Event+" "+o.Errors[0].Message, "resource-error", "is a loopback address", "allow-outbound")
	}
	equal(t, "requests that arrived", len(private.Requests()), 0)

	allowed := newBerthWith(t, setup{settings: m.endpoints() + "allow-outbound: 127.0.0.0/8"})
	equal(t, "flow", allowed.flow(0, ops(allowed)).statuses(), "success: address=success name=success redirect=success")
}

func TestDownloadsHonourAProxyAndAPrivateAuthority(t *testing.T) {
	t.Parallel()
	m := newModelStores(t)
	m.s3.Put("b", "k", "tunnelled\n")
	behind, err := url.Parse(m.s3.URL)
	check(t, err)
	store := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(behind))
	store.Config.ErrorLog = log.New(io.Discard, "", 0)
	store.StartTLS() // its certificate is for example.com
	defer store.Close()
	var tunnels sync.WaitGroup
	t.Cleanup(tunnels.Wait)
	// Whatever it is asked for, the proxy leads only to the store.
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		far, err := net.Dial("tcp", store.Listener.Addr().String())
		if err != nil || r.Method != http.MethodConnect {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		near, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
			tunnels.Go(func() {
				_, _ = io.Copy(ends[0], ends[1])
				_ = ends[0].Close()
			})
		}
	}))
	defer proxy.Close()

	b := newBerthWith(t, setup{cold: true, settings: m.endpoints()})
	b.env = append(b.env, "HTTPS_PROXY="+proxy.URL)
	b.importImage(busybox, imageWith(t))
	file := b.file(task("a", "cat /data/k").fetching(fromS3("https://example.com/b", "/data")))
	b.do("run", file).exits(2).says("https://example.com/b", "certificate", "ca-file")

	b.must("server", "stop")
	authority := b.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: store.Certificate().Raw})))
	b.configure(setup{settings: m.endpoints() + "ca-file: " + filepath.Join(b.dir, authority)})
	b.do("run", file).exits(0).prints("a | tunnelled\n")
}

func TestFailedDownloadTellsURLAndStatusButNoSecret(t *testing.T) {
	t.Parallel()
	m := newModelStores(t)
	b := newBerthWith(t, setup{settings: m.settings()})
	secret := "marker-" + b.instance()
	m.s3.Put("b", "k", "x")
	m.s3.Put("hostile", "../../escaped", "x")
	m.hub.Commit("owner/gated", "main", map[string]string{"a.bin": "x"})
	m.hub.Gate("owner/gated", "another")
	m.s3.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/echo"):
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(w, "<Error><Message>%s</Message></Error>", r.FormValue("key")+r.Header.Get("Authorization"))
		case strings.HasPrefix(r.URL.Path, "/broken"):
			panic(http.ErrAbortHandler)
		default:
			next.ServeHTTP(w, r)
		}
	})
	keys := fields{"REGION": "auto", "ACCESS_KEY_ID": "id-" + secret, "SECRET_ACCESS_KEY": secret}
	cases := []struct {
		resource fields
		status   int
		says     string
	}{
		{also(fromS3(m.s3.URL+"/b?key="+secret, "/d"), "IAM", keys), 0, ""},
		{fromS3(m.s3.URL+"/absent/k?key="+secret, "/d"), 404, m.s3.URL + "/absent/k: HTTP 404"},
		{also(fromS3(m.s3.URL+"/echo?key="+secret, "/d"), "IAM", keys), 403, m.s3.URL + "/echo"},
		{fromS3(strings.Replace(m.s3.URL, "//", "//me:"+secret+"@", 1)+"/broken?key="+secret, "/d"), 0, m.s3.URL + "/broken"},
		{fromS3("s3://hostile", "/d"), 0, "would leave the target"},
		{fields{"type": "HF", "repo": "owner/gated", "accessToken": secret, "target": "/d"}, 403, m.hub.URL + "/owner/gated/resolve/"},
		{fields{"type": "Ollama", "model": "absent:1"}, 404, m.ollama.URL + "/v2/library/absent/manifests/1"},
	}
	var ops []op
	for i, c := range cases {
		ops = append(ops, task(fmt.Sprint("op", i), "true").in("all").fetching(c.resource))
	}
	run := b.do("run", b.file(ops...)).exits(2)
	id := b.latest().ID
	for i, o := range b.result(id).OpStates {
		if c := cases[i]; c.says == "" {
			equal(t, o.OperationID, o.Status, "success")
		} else {
			equal(t, o.OperationID, fmt.Sprint(o.Status, *o.ExitCode, o.Errors[0].Event, o.Errors[0].Code), fmt.Sprint("failed", 2, "resource-error", c.status))
			contains(t, "error", o.Errors[0].Message, c.says)
			run.says(c.says)
		}
	}

	seen := map[string]string{"run": run.stdout + run.stderr}
	for _, args := range [][]string{{"job", "get", id}, {"job", "get", id, "-o", "json"}, {"job", "result", id}, {"job", "logs", id}} {
		seen[strings.Join(args, " ")] = b.must(args...)
	}
	b.settle()
	check(t, filepath.WalkDir(b.home, func(path string, entry fs.DirEntry, _ error) error {
		if seen[path] = path; entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			seen[path] += string(data)
		}
		return nil
	}))
	for where, text := range seen {
		for _, form := range []string{secret, base64.RawStdEncoding.EncodeToString([]byte(secret))[:12]} {
			if strings.Contains(text, form) {
				t.Errorf("%s has the secret", where)
			}
		}
	}
}
