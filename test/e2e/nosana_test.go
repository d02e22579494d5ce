package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// ownerAddress is that of the key whose seed is 32 bytes of 1.
const ownerAddress = "AKnL4NNf3DGWZJS6cPknBuEGnVsV4A4m5tgebLHaRSZ9"

func TestNodeAPIDescribesTheNodeToAnyone(t *testing.T) {
	t.Parallel()
	n := newNodeAPI(t, "cpu: 3\nmemory: 2G").as("")
	address := read[map[string]any](n.berth, "server", "status")["node_address"].(string)
	equal(t, "address", decode[string](t, n.call(200, "GET /")), address)
	contains(t, "info", n.call(200, "GET /node/info"), `"node":"`+address, `"state":"QUEUED"`, `"logical_cores":3`, `"ram_mb":2048`, `"devices":[`)
	id := n.detach(gate)
	running := n.awaitRunning(id, 0)
	contains(t, "info", n.call(200, "GET /node/info"), `"state":"RUNNING_JOB"`)
	contains(t, "refusal", n.call(401, "POST /job/"+id+"/stop"), "berth token create")
	n.call(404, "GET /nosuch")
	n.call(405, "GET /job/"+id+"/stop")
	preflight := n.open("OPTIONS /job/"+id+"/ops", nil)
	defer preflight.Body.Close()
	contains(t, "preflight", fmt.Sprint(preflight.Header), "Allow-Origin:[*]", "Allow-Headers:[Authorization")
	n.release(running)
	n.do("job", "wait", id).exits(0)
}

func TestNodeAPIFollowsAJobToItsEnd(t *testing.T) {
	t.Parallel()
	n := newNodeAPI(t, "listen: 127.0.0.1:0")
	checked := []any{9000, fields{"port": 80, "health_checks": []fields{{"type": "http", "path": "/index.html", "method": "GET", "expected_status": 200, "continuous": false}}}}
	id := n.must("run", "-d", n.file(
		task("exits", "exit 2").in("first"), task("absent", "true").with("image", "127.0.0.1:1/absent").in("first"),
		task("web", gate+"; touch /tmp/index.html; httpd -f -h /tmp").with("expose", checked).in("a/b"),
		task("user", gate).in("a/b", "web"), task("last", "true")))
	job, next := "/job/"+id, n.events(id)
	event := next(func(e nodeEvent) bool { return e.Operations != nil && e.Operations.All["web"] == "running" })
	equal(t, "event", event.statuses(), "running: exits=failed absent=failed web=running user=init last=init")
	equal(t, "group", fmt.Sprint(event.Operations.CurrentGroup, event.Operations.CurrentGroupStatus), "a/bmap[user:waiting web:running]")
	equal(t, "logs or container ids are shown", strings.Contains(event.text, `"logs"`) || strings.Contains(event.text, "providerId"), false)
	for route, want := range map[string]string{
		"/ops":           `{"absent":"failed","exits":"finished","last":"pending","user":"waiting","web":"running"}`,
		"/ops/web":       `{"web":"running"}`,
		"/ops/nosuch":    `{"nosuch":null}`,
		"/group/current": `{"user":"waiting","web":"running"}`,
		"/group/a%2Fb":   `{"user":"waiting","web":"running"}`,
		"/group/last":    `{"last":"pending"}`,
		"/group/nosuch":  `{}`,
	} {
		equal(t, route, n.call(200, "GET "+job+route), want)
	}
	n.call(400, "GET "+job+"/results")

	n.release(n.job(id).Ops[2])
	next(func(e nodeEvent) bool { return e.Operations.All["user"] == "running" })
	type endpoint struct {
		OpID, URL, Status string
		Port              int
	}
	endpoints := decode[struct {
		URLs   map[string]endpoint
		Status string
	}](t, n.call(200, "GET "+job+"/endpoints"))
	want := map[string]endpoint{}
	for _, e := range n.job(id).Ops[2].Endpoints {
		want[publicID(id, 2, e.Port)] = endpoint{"web", e.URL, map[int]string{80: "ONLINE", 9000: "UNKNOWN"}[e.Port], e.Port}
	}
	equal(t, "endpoints", endpoints.URLs, want)
	equal(t, "their count and status", fmt.Sprint(len(want), endpoints.Status), "2ONLINE")

	equal(t, "stop", n.call(200, "POST "+job+"/stop"), "job stopped successfully")
	event = next(nil)
	equal(t, "last event", event.statuses(), "stopped: exits=failed absent=failed web=stopped user=stopped last=stopped")
	contains(t, "last event", event.text, `"operations":null`, `"secrets":{}`, `"errors":[],"opStates"`)
	equal(t, "reason", fmt.Sprintf("%+v", event.OpStates[2].Diagnostics.Reason), "{HostShutDown:false JobStopped:true JobExpired:false}")
	equal(t, "the only event of an ended job", n.events(id)(nil).text, event.text)
	equal(t, "current group", n.call(200, "GET "+job+"/group/current"), "{}")
	n.call(400, "GET "+job+"/endpoints")
	n.call(200, "POST "+job+"/stop")
}

func TestNodeAPIListsTheURLsOfAQueuedJobAndSaysWhyItWaits(t *testing.T) {
	t.Parallel()
	n := newNodeAPI(t, "listen: 127.0.0.1:0")
	id := n.must("run", "-d", "--memory", "100T", n.file(task("web", "true").with("expose", []int{80, 8080})))
	contains(t, "endpoints", n.call(200, "GET /job/"+id+"/endpoints"), `"port":80,"url":"https://`, `"port":8080,"url":"https://`, `},"status":"OFFLINE"}`)
	n.awaitOps(id, `{"web":"init"}`)
	messages := n.subscribe(fields{"jobAddress": id}, "/log", "/flog")
	messages.await("no node is large enough")
	contains(t, "order", n.call(500, "POST /job/"+id+"/group/web/restart"), `{"error":`, "not running")
	n.call(200, "POST /job/"+id+"/stop")
	messages.closes(1000)

	plain := n.detach("true")
	contains(t, "endpoints", n.call(400, "GET /job/"+plain+"/endpoints"), "the job")
	contains(t, "definition", n.call(400, "GET /job/"+plain+"/job-definition"), "--image")
	n.do("job", "wait", plain).exits(0)
}

func TestNodeAPIStopsRestartsAndMoves(t *testing.T) {
	t.Parallel()
	n := newNodeAPI(t, "")
	id := n.must("run", "-d", n.file(counting("a").in("g"), counting("b").in("g"), counting("passed"), counting("c"), task("d", "true")))
	order := func(status int, path string) string {
		t.Helper()
		answer := decode[map[string]string](t, n.call(status, "POST /job/"+id+"/group/"+path))
		return answer[map[int]string{200: "message", 500: "error"}[status]]
	}
	output := n.subscribe(fields{"jobAddress": id, "opId": "a", "type": "container"}, "/flog")
	n.awaitRun(id, 0, 0)
	n.awaitRun(id, 1, 0)
	for path, why := range map[string]string{
		"g/move": "is the one that is running", "c/stop": "not in the group that is running", "nosuch/restart": "no group",
		"g/operation/nosuch/stop": "no op", "c/operation/a/restart": "no op", "c/operation/a/stop": "in the group",
	} {
		contains(t, path, order(500, path), why)
	}
	equal(t, "answer", order(200, "g/operation/a/restart"), "Operation restarted")
	n.awaitRun(id, 0, 1)
	order(200, "g/operation/b/stop")
	n.awaitOps(id, `{"a":"running","b":"stopped","c":"pending","d":"pending","passed":"pending"}`)
	order(200, "g/restart")
	n.awaitRun(id, 0, 2)
	n.awaitRun(id, 1, 1)
	order(200, "c/move")
	n.awaitRun(id, 3, 0)
	order(200, "c/stop")
	n.do("job", "wait", id).exits(0)
	n.awaitOps(id, `{"a":"stopped","b":"stopped","c":"stopped","d":"finished","passed":"stopped"}`)
	equal(t, "output", pickFrames(output.closes(1000), "flog", func(f nodeFrame) string { return f.Message }), []string{"run 1\n", "run 2\n", "run 3\n"})
}

func TestNodeAPISocketsGiveHistoryAndThenWhatIsLive(t *testing.T) {
	t.Parallel()
	n := newNodeAPI(t, "")
	id := n.must("run", "-d", n.file(
		task("early", "seq 2000").in("g"), task("absent", "true").with("image", "127.0.0.1:1/absent").in("g"),
		task("late", `printf 'bef'; echo ore; `+gate+`; printf '"<é>\377' >&2; exit 3`)))
	n.awaitLog(id, "before")
	job := fields{"jobAddress": id}
	live := n.subscribe(job, "/flog", "/log", "/status")
	live.await("before")
	n.release(n.awaitRunning(id, 2))
	liveFrames := live.closes(1000)
	n.settle()
	for when, frames := range map[string][]nodeFrame{"live": liveFrames, "afterwards": n.subscribe(job, "/flog", "/log", "/status").closes(1000)} {
		lines, last := map[string]string{}, n.job(id).CreatedAt.UnixMilli()-1
		for _, f := range frames {
			if f.Path != "flog" {
				continue
			}
			if f.Timestamp <= last {
				t.Fatalf("%s: the timestamp %d follows %d", when, f.Timestamp, last)
			}
			last = f.Timestamp
			lines[f.Group+"/"+f.OpID] += map[string]string{"info": "[" + f.Message + "]", "error": "[error]", "container": f.Message}[f.Type]
		}
		equal(t, when+": /flog", lines, map[string]string{
			"g/early":   "[Operation Started: early]" + numbers(2000) + "[Operation Completed: early]",
			"g/absent":  "[Operation Started: absent][error][Operation Completed: absent]",
			"late/late": "[Operation Started: late]before\n\"<é>\ufffd[Operation Completed: late]",
		})
		states := pickFrames(frames, "state", func(f nodeFrame) string { return f.State["operation"] + " " + f.Status })
		states = slices.DeleteFunc(states, func(s string) bool { return strings.HasPrefix(s, "early") || strings.HasPrefix(s, "absent") })
		equal(t, when+": /status", states, []string{
			" job-running", "late running-operation", "late running-container-success", "late running-operation-failed", " job-finishing-success",
		})
		messages := pickFrames(frames, "log", func(f nodeFrame) string { return f.Job + " " + f.Type + " " + f.Log })
		contains(t, when+": /log", strings.Join(messages, "\n"), id+" success op early: succeeded", "error op absent: failed: could not run", "error job failed")
	}
	errorsOfGroup := n.subscribe(fields{"jobAddress": id, "group": "g", "type": "error"}, "/flog").closes(1000)
	equal(t, "filtered", pickFrames(errorsOfGroup, "flog", func(f nodeFrame) string { return f.OpID }), []string{"absent"})
	n.as("").subscribe(job, "/flog").closes(3000)
	n.subscribe(job, "/nosuch").closes(3003)
	n.subscribe(fields{"jobAddress": "nosuch"}, "/status").closes(1007)
}

func TestNodeAPIFollowsTheLogThroughARetry(t *testing.T) {
	t.Parallel()
	n := newNodeAPI(t, "")
	id := n.detach("echo attempt; "+gate+"; false", "--retries", "1")
	output := n.subscribe(fields{"jobAddress": id, "type": "container"}, "/flog")
	for range 2 {
		output.await("attempt")
		n.release(n.awaitRunning(id, 0))
	}
	equal(t, "lines", len(output.closes(1000)), 2)
}

func TestNodeAPICarriesLogistics(t *testing.T) {
	t.Parallel()
	n := newNodeAPI(t, "")
	id := n.must("run", "-d", n.stub(fields{"send": transfer(""), "receive": transfer("")}))
	supply, next, output := "POST /job/"+id+"/job-definition", n.events(id), n.subscribe(fields{"jobAddress": id}, "/flog", "/status")
	next(func(e nodeEvent) bool { return e.Status == "waiting-for-job-definition" })
	contains(t, "definition", n.call(400, "GET /job/"+id+"/job-definition"), "no definition yet")
	n.call(400, "GET /job/"+id+"/results")
	for body, why := range map[string]string{"": "empty", "{": "end", `{"version":"0.1","ops":[{"id":"a"}]}`: "ops[0]"} {
		contains(t, "refusal", n.send(400, supply, strings.NewReader(body)), why)
	}
	// In a MultiReader the length is not known beforehand.
	contains(t, "refusal", n.send(413, supply, io.MultiReader(strings.NewReader(strings.Repeat(" ", 4<<20+1)))), "4 MiB")

	const definition = `{"version":"0.1","ops":[{"type":"container/run","id":"real","args":{"image":"busybox","cmd":"echo done"}}]}`
	equal(t, "answer", n.send(200, supply, strings.NewReader("\ufeff"+definition+"\r\n")), "Job definition received")
	contains(t, "a second one", n.send(400, supply, strings.NewReader(definition)), "not waiting")
	equal(t, "definition", n.call(200, "GET /job/"+id+"/job-definition"), definition)
	output.await("awaiting-result-send")
	next(func(e nodeEvent) bool { return e.Status == "waiting-for-result" })
	n.call(405, "HEAD /job/"+id+"/results")
	n.as(n.must("token", "create", "--role", "viewer")).call(403, "GET /job/"+id+"/results")

	result := decode[flowState](t, n.call(200, "GET /job/"+id+"/results"))
	equal(t, "result", result.statuses()+" "+result.OpStates[0].log("stdout"), "success: real=success done\n")
	equal(t, "job", n.job(id).State, "succeeded")
	n.call(400, "GET /job/"+id+"/results")
	equal(t, "last event", next(nil).Status, "success")
	contains(t, "frames", fmt.Sprint(output.closes(1000)), "done\n", "awaiting-job-definition-success")
}

func TestNodeAPITakesTheHeadersOfNosanasLibrary(t *testing.T) {
	t.Parallel()
	n := newNodeAPI(t, "")
	id, other := n.detach("echo hello"), n.detach("true")
	n.do("job", "wait", id, other).exits(0)
	bound := fmt.Sprintf("job=%s expires=%d", id, time.Now().Add(time.Hour).UnixMilli())
	headers := strings.Split(withNosanaLibrary(t, "1", `
		console.log(await auth.generate("`+bound+`"));
		console.log(await auth.generate("Hello Nosana Node!"));
		console.log((await auth.generateHeaders("QmHash", {includeTime: true})).get("Authorization"));`), "\n")
	stranger := withNosanaLibrary(t, "2", `console.log(await auth.generate("`+bound+`"))`)
	restart := func(settings string) {
		n.configure(setup{settings: "nosana-listen: 127.0.0.1:0\n" + settings})
		n.must("server", "stop")
		n.jobs()
		n = n.nodeAPI()
	}
	ops := "GET /job/" + id + "/ops"
	contains(t, "with no key", n.as(headers[0]).call(401, ops), "--nosana-owner-key")

	restart("nosana-owner-key: " + ownerAddress)
	n.as(headers[0]).call(200, "POST /job/"+id+"/stop")
	n.as(headers[0]).subscribe(fields{"jobAddress": id}, "/flog").await("hello")
	contains(t, "another job", n.as(headers[0]).call(401, "GET /job/"+other+"/ops"), "another job")
	contains(t, "any message", n.as(headers[1]).call(401, ops), "--nosana-any-message")

	restart("nosana-owner-key: " + ownerAddress + "\nnosana-any-message: true")
	for _, header := range headers {
		n.as(header).call(200, ops)
		n.as(header).subscribe(fields{"jobAddress": id}, "/log").await("job succeeded")
	}
	n.as(stranger).call(401, ops)
	n.as(stranger).subscribe(fields{"jobAddress": id}, "/flog").closes(3000)
	n.do("server", "--help").exits(0).shows("captured header can be replayed")
}

func TestNosanasLibraryAcceptsTheCallsOfLogistics(t *testing.T) {
	t.Parallel()
	n, headers := newNodeAPI(t, allowLoopback), make(chan string, 1)
	owner := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { headers <- r.Header.Get("Authorization") }))
	defer owner.Close()
	n.must("run", n.stub(fields{"receive": transfer(owner.URL)}))
	script := fmt.Sprintf(`console.log(auth.validate(%q, bs58.decode(%s), {expected_message: %q}))`, <-headers, n.call(200, "GET /"), n.latest().ID)
	equal(t, "verdict", withNosanaLibrary(t, "1", script), "true")
}

func TestTokensAreMadeListedAndRemoved(t *testing.T) {
	t.Parallel()
	n := newNodeAPI(t, "")
	id := n.detach(gate)
	n.do("token", "create").exits(1).says("--role")
	n.do("token", "create", "--role", "root").exits(1).says("viewer, editor or admin")
	n.do("token", "create", "--role", "viewer", "--expires", "0s").exits(1).says("above zero")
	viewer := n.must("token", "create", "--role", "viewer", "--name", "dashboard", "--expires", "24h")
	n.as(n.must("token", "create", "--role", "admin", "--expires", "1ns")).call(401, "GET /job/"+id+"/ops")
	n.as(n.must("token", "create", "--role", "admin", "--namespace", "team")).call(400, "GET /job/"+id+"/ops")
	contains(t, "refusal", n.as(viewer).call(403, "POST /job/"+id+"/stop"), "role editor")
	listed := read[[]struct{ ID, Name, Role, Namespace string }](n.berth, "token", "ls")
	equal(t, "tokens", fmt.Sprintf("%d %s %s %s", len(listed), listed[1].Name, listed[1].Role, listed[1].Namespace), "4 dashboard viewer default")
	n.do("token", "ls").exits(0).shows("never", "expired", "(all)")

	n.killServer()
	n.jobs()
	n = n.nodeAPI()
	states := n.as(viewer).subscribe(fields{"jobAddress": id}, "/status")
	states.await("job-running")
	equal(t, "removed", n.must("token", "rm", listed[1].ID[:7]), listed[1].ID)
	states.closes(3000)
	n.as(viewer).call(401, "GET /job/"+id+"/ops")
	n.do("token", "rm", viewer).exits(1).says("no token has that id")
	n.as(n.must("token", "create", "--role", "admin")).call(200, "POST /job/"+id+"/stop")
	n.do("job", "wait", id).exits(130)
}

func TestNodeAPIIsInClearOnlyOnLoopbackOrWhenToldTo(t *testing.T) {
	t.Parallel()
	local := func(n nodeAPI, scheme string) nodeAPI {
		n.url = scheme + "://127.0.0.1" + n.url[strings.LastIndex(n.url, ":"):]
		return n
	}
	n := newBerthWith(t, setup{settings: "nosana-listen: 0.0.0.0:0"}).nodeAPI()
	contains(t, "URL", n.url, "https://")
	contains(t, "a call in clear", local(n, "http").as("").call(400, "GET /"), "HTTPS")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(n.must("server", "ca")))
	n.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	id := n.detach("echo hello")
	local(n, "https").subscribe(fields{"jobAddress": id}, "/flog").await("hello")
	equal(t, "flow", local(n, "https").events(id)(nil).Status, "success")

	local(newBerthWith(t, setup{settings: "nosana-listen: 0.0.0.0:0\nnosana-cleartext: true"}).nodeAPI(), "http").call(200, "GET /")

	cold := newBerthWith(t, setup{cold: true})
	cold.do("server", "--nosana-owner-key", "nonsense").exits(1).says("nosana-owner-key", "base58")
	cold.do("server", "--nosana-any-message").exits(1).says("needs a nosana-owner-key")
	cold.do("server", "--nosana-listen", strings.TrimPrefix(local(n, "https").url, "https://")).exits(1).says("give a free address")
}

func TestSecretsOfADefinitionReachNoReplyLogOrFile(t *testing.T) {
	t.Parallel()
	refuser := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer refuser.Close()
	n, r := newNodeAPI(t, allowLoopback+"\nhf-endpoint: "+refuser.URL), newRegistry(t)
	ref, _ := r.push("app:1", imageWith(t))
	secret := "planted-" + n.instance()
	fetching := func(id string, resource fields) op {
		resource["target"] = "/data"
		return task(id, "true").with("resources", []fields{resource})
	}
	file, err := os.ReadFile(filepath.Join(n.dir, n.fileWith(fields{"global": fields{"variables": fields{"V": secret}}},
		task("pull", "true").with("image", ref).with("authentication", authentication("%%global.variables.V%%")),
		fetching("s3", fields{"type": "S3", "url": refuser.URL + "/bucket/data?signature=" + secret}),
		fetching("iam", fields{"type": "S3", "url": refuser.URL, "bucket": "b", "IAM": fields{"REGION": "r", "ACCESS_KEY_ID": secret, "SECRET_ACCESS_KEY": secret}}),
		fetching("hf", fields{"type": "HF", "repo": "a/b", "accessToken": secret}),
		task("start", []string{"/etc/passwd", "--api-key", secret}).with("env", fields{"HF_TOKEN": secret, "MODE": "plain"}))))
	check(t, err)
	id := n.must("run", "-d", n.stub(fields{"send": transfer(""), "receive": transfer("")}))
	job, socket := "/job/"+id, n.subscribe(fields{"jobAddress": id}, "/flog", "/log", "/status")
	seen := map[string]string{"refusal": n.send(400, "POST "+job+"/job-definition", strings.NewReader(strings.Replace(string(file), `"`+secret+`"`, `["`+secret+`"]`, 1)))}
	n.send(200, "POST "+job+"/job-definition", strings.NewReader(string(file)))
	socket.await("awaiting-result-send")
	for _, route := range []string{"/results", "/job-definition", "/info", "/ops"} {
		seen[route] = n.call(200, "GET "+job+route)
	}
	equal(t, "ops", n.job(id).states(), "pull=failed s3=failed iam=failed hf=failed start=failed")
	seen["frames"] = fmt.Sprint(socket.closes(1000))
	for _, command := range []string{"definition", "get", "result", "logs"} {
		o := n.do("job", command, id).exits(0)
		seen[command] = o.stdout + o.stderr
	}
	seen["tokens"] = n.must("token", "ls", "-o", "json")
	contains(t, "definition", seen["definition"], `"HF_TOKEN": "[redacted]"`, `"MODE": "plain"`, `/bucket/data?[redacted]"`, `"password": "%%global.variables.V%%"`)
	n.settle()
	check(t, filepath.WalkDir(n.home, func(path string, entry fs.DirEntry, _ error) error {
		if entry.Type().IsRegular() {
			data, _ := os.ReadFile(path) // it may have gone since
			seen[path] = string(data)
		}
		return nil
	}))
	contains(t, "the database", seen[filepath.Join(n.home, "server", "berth.db")], "SQLite")
	token := n.header[strings.LastIndex(n.header, "_")+1:]
	for where, text := range seen {
		for _, form := range []string{secret, base64.RawStdEncoding.EncodeToString([]byte(secret)), basicAuth(secret), token} {
			if strings.Contains(text, form) {
				t.Errorf("%s has %q", where, form)
			}
		}
	}
}
