package nosana_test

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/mr-tron/base58"

	"github.com/berth/berth/internal/api/nosana"
	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/files"
	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

// A server is the API on the real core, whose node is so small that jobs stay queued.
type server struct {
	*testing.T
	nosana.Config
	url   string
	owner ed25519.PrivateKey
	// stop returns once Serve has.
	stop func()
}

func newServer(t *testing.T, anyMessage bool) *server {
	s, dir := &server{T: t}, t.TempDir()
	db, err := store.Open(t.Context(), filepath.Join(dir, "db"), filepath.Join(dir, "key"))
	s.must(err)
	var core, serving sync.WaitGroup
	t.Cleanup(func() {
		serving.Wait()
		core.Wait()
		s.must(db.Close())
	})
	books := ledger.New(db, time.Now, jobs.Control)
	core.Go(func() { _ = books.Run(t.Context()) })
	s.must(books.Commit(t.Context(), nodes.Register(model.Node{ID: "n", Pool: model.DefaultPool}, time.Minute)))
	uploads := files.New(blob.Dir(filepath.Join(dir, "files")))
	public, private, err := ed25519.GenerateKey(nil)
	s.must(err)
	s.owner, s.OwnerKeys, s.AnyMessage, s.Log = private, []string{base58.Encode(public)}, anyMessage, slog.New(slog.DiscardHandler)
	s.Nodes = nodes.NewRegistry(nodes.Config{Ledger: books, Store: db, Blobs: blob.Dir(filepath.Join(dir, "logs")), Files: uploads, Ingress: model.Ingress{}})
	s.Jobs = &jobs.Service{Ledger: books, Store: db, Nodes: s.Nodes, Files: uploads, Now: time.Now}
	s.Access = &access.Service{Ledger: books, Store: db, Now: time.Now}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	ctx, cancel := context.WithCancel(t.Context())
	serving.Go(func() {
		if err := nosana.Serve(ctx, listener, s.Config); err != nil {
			t.Error(err)
		}
	})
	s.url, s.stop = "http://"+listener.Addr().String(), func() {
		cancel()
		serving.Wait()
	}
	return s
}

func (s *server) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *server) submit(timeout time.Duration) string {
	s.Helper()
	id, _, err := s.Jobs.Submit(s.Context(), jobs.Submission{Command: &flow.Command{Image: "x"}, Overrides: flow.Overrides{Timeout: timeout}})
	s.must(err)
	return id
}

func (s *server) token(role model.Role, namespace string) string {
	s.Helper()
	_, bearer, err := s.Access.CreateToken(s.Context(), access.Local(), access.TokenRequest{Role: role, Namespace: namespace})
	s.must(err)
	return string(bearer)
}

func (s *server) sign(message string) string {
	return message + ":" + base58.Encode(ed25519.Sign(s.owner, []byte(message)))
}

func (s *server) open(route, header string) *http.Response {
	s.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(s.Context(), method, s.url+path, nil)
	s.must(err)
	request.Header.Set("Authorization", header)
	response, err := http.DefaultClient.Do(request)
	s.must(err)
	return response
}

func (s *server) status(route, header string) int {
	s.Helper()
	response := s.open(route, header)
	defer response.Body.Close()
	return response.StatusCode
}

func (s *server) dial(messages ...string) *websocket.Conn {
	s.Helper()
	conn, _, err := websocket.Dial(s.Context(), s.url, nil) //nolint:bodyclose // the library does
	s.must(err)
	s.Cleanup(func() { _ = conn.CloseNow() })
	for _, message := range messages {
		s.must(conn.Write(s.Context(), websocket.MessageText, []byte(message)))
	}
	return conn
}

// subscribed returns a socket once it has had its first frame.
func (s *server) subscribed(header, job string) *websocket.Conn {
	s.Helper()
	conn := s.dial(subscription("/status", header, job))
	_, _, err := conn.Read(s.Context())
	s.must(err)
	return conn
}

func (s *server) closeCode(conn *websocket.Conn) int {
	for {
		if _, _, err := conn.Read(s.Context()); err != nil {
			return int(websocket.CloseStatus(err))
		}
	}
}

func subscription(path, header, job string) string {
	return fmt.Sprintf(`{"path":%q,"header":%q,"body":{"jobAddress":%q}}`, path, header, job)
}

func TestEveryJobRouteNeedsItsRole(t *testing.T) {
	s := newServer(t, false)
	id, viewer, editor := s.submit(0), s.token(model.RoleViewer, ""), "bearer "+s.token(model.RoleEditor, "")
	stranger := s.token(model.RoleAdmin, "other")
	for route, writes := range map[string]bool{
		"GET info": false, "GET job-definition": false, "GET endpoints": false, "GET ops": false, "GET ops/a": false,
		"GET group/current": false, "GET group/g": false, "GET results": true, "POST job-definition": true, "POST stop": true,
		"POST group/g/stop": true, "POST group/g/restart": true, "POST group/g/move": true,
		"POST group/g/operation/a/stop": true, "POST group/g/operation/a/restart": true,
	} {
		of := func(job string) string { return strings.Replace(route, " ", " /job/"+job+"/", 1) }
		unknown := http.StatusBadRequest
		if route == "GET info" {
			unknown = http.StatusNotFound
		}
		refused := func(header string) bool {
			status := s.status(of(id), header)
			return status == http.StatusUnauthorized || status == http.StatusForbidden
		}
		got := fmt.Sprint(s.status(of(id), ""), s.status(of(id), viewer+"x"), s.status(of("nosuch"), ""), s.status(of(id), stranger),
			s.status(of("nosuch"), editor), s.status(of(id[:7]), editor), refused(viewer), refused(editor))
		if want := fmt.Sprint(401, 401, 401, unknown, unknown, unknown, writes, false); got != want {
			t.Errorf("%s: got %s, want %s", route, got, want)
		}
	}
}

func TestSignedHeaderIsHeldToWhatItSays(t *testing.T) {
	for _, anyMessage := range []bool{false, true} {
		s := newServer(t, anyMessage)
		id, long := s.submit(0), s.submit(10*time.Hour)
		in := func(d time.Duration) int64 { return time.Now().Add(d).UnixMilli() }
		bound := func(job string, d time.Duration) string { return s.sign(fmt.Sprintf("job=%s expires=%d", job, in(d))) }
		for _, c := range []struct {
			name, job, header string
			want              bool
		}{
			{"bound", id, bound(id, time.Hour), true},
			{"any message", id, s.sign("hello"), anyMessage},
			{"no message", id, s.sign(""), false},
			{"other job", id, bound(long, time.Hour), false},
			{"expired", id, bound(id, -time.Second), false},
			{"no expiry", id, s.sign("job=" + id), false},
			{"new time", id, fmt.Sprint(bound(id, time.Hour), ":", in(0)), true},
			{"old time", id, fmt.Sprint(bound(id, time.Hour), ":", in(-301*time.Second)), false},
			{"bad time", id, bound(id, time.Hour) + ":soon", false},
			{"time within the limit", long, fmt.Sprint(bound(long, time.Hour), ":", in(-9*time.Hour)), true},
			{"time past the limit", long, fmt.Sprint(bound(long, time.Hour), ":", in(-11*time.Hour)), false},
		} {
			want := map[bool]int{true: http.StatusOK, false: http.StatusUnauthorized}[c.want]
			if got := s.status("GET /job/"+c.job+"/ops", c.header); got != want {
				t.Errorf("%s, with anyMessage %t: got %d, want %d", c.name, anyMessage, got, want)
			}
		}
		old := fmt.Sprint(bound(long, time.Hour), ":", in(-time.Hour))
		if got := s.closeCode(s.dial(subscription("/log", old, long))); got != 3000 {
			t.Errorf("a socket with an old time closed with %d", got)
		}
	}
}

func TestSocketSaysWhyItCloses(t *testing.T) {
	s := newServer(t, false)
	id, viewer := s.submit(0), s.token(model.RoleViewer, "")
	filtered := func(filter string) string {
		return strings.Replace(subscription("/flog", viewer, id), `}}`, ","+filter+"}}", 1)
	}
	want := map[string]int{
		subscription("/nosuch", viewer, id): 3003, "{}": 3003, "not JSON": 1011, `{"path":7}`: 1011,
		filtered(`"type":"stdout"`): 1007, filtered(`"opId":"` + strings.Repeat("é", 200) + `"`): 1007,
		strings.Repeat(" ", 40<<10): 1009,
	}
	for _, path := range []string{"/flog", "/log", "/status"} {
		want[subscription(path, "", id)] = 3000
		want[subscription(path, s.token(model.RoleEditor, "other"), id)] = 1007
		want[subscription(path, viewer, "nosuch")] = 1007
		want[subscription(path, viewer, "")] = 1007
	}
	for message, code := range want {
		if got := s.closeCode(s.dial(message)); got != code {
			t.Errorf("%.100s: closed with %d, want %d", message, got, code)
		}
	}
	flood := s.dial()
	for range 65 {
		s.must(flood.Write(t.Context(), websocket.MessageText, []byte(subscription("/flog", viewer, id))))
	}
	if got := s.closeCode(flood); got != 1013 {
		t.Errorf("too many subscriptions: closed with %d", got)
	}
}

func TestStreamsEndWithTheirToken(t *testing.T) {
	s := newServer(t, false)
	id, viewer := s.submit(0), s.token(model.RoleViewer, "")
	events, conn := s.open("GET /job/"+id+"/info", viewer), s.subscribed(viewer, id)
	defer events.Body.Close()
	err := s.Access.Revoke(t.Context(), access.Local(), viewer)
	s.must(err)
	if got := s.closeCode(conn); got != 3000 {
		t.Errorf("the socket closed with %d", got)
	}
	if _, err := io.ReadAll(events.Body); err == nil {
		t.Error("the event stream ended as if the job had")
	}
}

func TestServerStopsThoughItsCallersDoNotListen(t *testing.T) {
	s := newServer(t, false)
	id, viewer := s.submit(0), s.token(model.RoleViewer, "")
	events, conn := s.open("GET /job/"+id+"/info", viewer), s.subscribed(viewer, id)
	defer events.Body.Close()
	s.dial()
	s.stop()
	if got := s.closeCode(conn); got != 1001 {
		t.Errorf("the socket closed with %d", got)
	}
}
