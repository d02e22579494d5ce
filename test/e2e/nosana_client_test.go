package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

// A nodeAPI is an installation with a caller of its node API.
type nodeAPI struct {
	*berth
	url, header string
	client      *http.Client
}

// newNodeAPI listens on loopback, and calls as an editor.
func newNodeAPI(t *testing.T, settings string) nodeAPI {
	t.Helper()
	return newBerthWith(t, setup{settings: "nosana-listen: 127.0.0.1:0\n" + settings}).nodeAPI()
}

func (b *berth) nodeAPI() nodeAPI {
	b.t.Helper()
	url := read[map[string]any](b, "server", "status")["nosana_url"].(string)
	return nodeAPI{b, url, "Bearer " + b.must("token", "create", "--role", "editor"), &http.Client{Timeout: patience}}
}

func (n nodeAPI) as(header string) nodeAPI {
	n.header = header
	return n
}

// open takes a route such as "GET /node/info".
func (n nodeAPI) open(route string, body io.Reader) *http.Response {
	n.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(n.t.Context(), method, n.url+path, body)
	check(n.t, err)
	request.Header.Set("Authorization", n.header)
	response, err := n.client.Do(request)
	check(n.t, err)
	return response
}

// send returns the trimmed answer of a route that has to give that status.
func (n nodeAPI) send(status int, route string, body io.Reader) string {
	n.t.Helper()
	response := n.open(route, body)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(n.t, err)
	if response.StatusCode != status {
		n.t.Fatalf("%s: status %d, want %d: %s", route, response.StatusCode, status, clip(string(text)))
	}
	return strings.TrimSpace(string(text))
}

func (n nodeAPI) call(status int, route string) string {
	n.t.Helper()
	return n.send(status, route, nil)
}

func (n nodeAPI) awaitOps(id, want string) {
	n.t.Helper()
	eventually(n.t, "the ops are "+want, func() bool { return n.call(200, "GET /job/"+id+"/ops") == want })
}

type nodeEvent struct {
	flowState
	Operations *struct {
		All, CurrentGroupStatus map[string]string
		CurrentGroup            string
	}
	text string
}

// events returns a function that reads a job's event stream up to the first
// event that holds, or with nil to its end.
func (n nodeAPI) events(id string) func(holds func(nodeEvent) bool) nodeEvent {
	n.t.Helper()
	response := n.open("GET /job/"+id+"/info", nil)
	n.t.Cleanup(func() { _ = response.Body.Close() })
	equal(n.t, "type of the stream", response.Header.Get("Content-Type"), "text/event-stream")
	lines := bufio.NewScanner(response.Body)
	var last nodeEvent
	return func(holds func(nodeEvent) bool) nodeEvent {
		n.t.Helper()
		for lines.Scan() {
			if text, isEvent := strings.CutPrefix(lines.Text(), "data: "); isEvent {
				equal(n.t, "an event is repeated", text == last.text, false)
				last = decode[nodeEvent](n.t, text)
				if last.text = text; holds != nil && holds(last) {
					return last
				}
			}
		}
		if check(n.t, lines.Err()); holds != nil {
			n.t.Fatalf("the stream ended with %s", last.text)
		}
		return last
	}
}

// A nodeFrame has the fields of the data of all three paths.
type nodeFrame struct {
	Path, Data                 string
	OpID, Group, Type, Message string
	Log, Job, Status           string
	State                      map[string]string
	Timestamp                  int64
	Index                      int
}

type nodeSocket struct {
	t      *testing.T
	conn   *websocket.Conn
	frames []nodeFrame
}

func (n nodeAPI) subscribe(body fields, paths ...string) *nodeSocket {
	n.t.Helper()
	options := &websocket.DialOptions{HTTPClient: n.client, HTTPHeader: http.Header{"Origin": {"https://dashboard.test"}}}
	conn, _, err := websocket.Dial(n.t.Context(), n.url, options) //nolint:bodyclose // the library does
	check(n.t, err)
	n.t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	for _, path := range paths {
		check(n.t, wsjson.Write(n.t.Context(), conn, fields{"path": path, "header": n.header, "body": body}))
	}
	return &nodeSocket{t: n.t, conn: conn}
}

func (s *nodeSocket) next() (frame nodeFrame, err error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	if err = wsjson.Read(ctx, s.conn, &frame); err == nil {
		check(s.t, json.Unmarshal([]byte(frame.Data), &frame))
		s.frames = append(s.frames, frame)
	}
	return frame, err
}

// await reads up to a frame whose data has the text.
func (s *nodeSocket) await(text string) {
	s.t.Helper()
	for {
		frame, err := s.next()
		if check(s.t, err); strings.Contains(frame.Data, text) {
			return
		}
	}
}

// closes reads to the end, and returns all frames.
func (s *nodeSocket) closes(code websocket.StatusCode) []nodeFrame {
	s.t.Helper()
	for {
		if _, err := s.next(); websocket.CloseStatus(err) == code {
			return s.frames
		} else if err != nil {
			s.t.Fatalf("want close code %d, but %v", code, err)
		}
	}
}

// pickFrames returns one string of each frame of a path.
func pickFrames(frames []nodeFrame, path string, pick func(nodeFrame) string) (picked []string) {
	for _, frame := range frames {
		if frame.Path == path {
			picked = append(picked, pick(frame))
		}
	}
	return picked
}

// withNosanaLibrary runs a script, which has `auth` for the key of 32 bytes that
// all equal seed, and returns what it prints.
func withNosanaLibrary(t *testing.T, seed, script string) string {
	t.Helper()
	dir := filepath.Join(os.Getenv("BERTH_TOOLS"), "nosana-authorization-2.1.8")
	if _, err := os.Stat(filepath.Join(dir, "node")); err != nil {
		t.Fatalf("%v; `make test` installs @nosana/authorization into BERTH_TOOLS", err)
	}
	cmd := exec.Command(filepath.Join(dir, "node"), "--input-type=module", "--eval", `
		import nacl from "tweetnacl";
		import bs58 from "bs58";
		import { createNosanaAuthorization } from "@nosana/authorization";
		const auth = createNosanaAuthorization(nacl.sign.keyPair.fromSeed(new Uint8Array(32).fill(`+seed+`)).secretKey);
		`+script)
	cmd.Dir = dir
	return strings.TrimSpace(start(t, cmd).wait().exits(0).stdout)
}
