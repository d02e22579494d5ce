package gateway_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/control/endpoints"
)

func TestRequestAndReplyPassUnchanged(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		const target = "/a%2Fb//../c?x=1;y=%zz&x=2"
		seen := make(chan *http.Request, 1)
		r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
			seen <- request
			w.Header()["Content-Type"] = nil
			w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
			w.Header().Set("Trailer", "X-Sum")
			w.WriteHeader(http.StatusTeapot)
			_, _ = io.WriteString(w, "<html>")
			w.Header().Set("X-Sum", "7")
		})
		r.speak(version)
		got := r.get(site+":8443"+target, "User-Agent", "test", "Cookie", "c=3",
			"X-Forwarded-For", "192.0.2.1", "X-Forwarded-Port", "1", "X_Forwarded_Proto", "http", "X-Real-IP", "192.0.2.1", "Forwarded", "for=192.0.2.1")

		request := <-seen
		if request.RequestURI != target || request.Host != "web.jobs.test:8443" {
			t.Errorf("the task was asked for %s of %s", request.RequestURI, request.Host)
		}
		if diff := cmp.Diff(http.Header{
			"User-Agent": {"test"}, "Cookie": {"c=3"},
			"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {"web.jobs.test:8443"}, "X-Forwarded-Proto": {"https"},
		}, request.Header); diff != "" {
			t.Errorf("the task's headers (-want +got):\n%s", diff)
		}
		got.header.Del("Date")
		if diff := cmp.Diff(http.Header{"Set-Cookie": {"a=1", "b=2"}}, got.header); diff != "" {
			t.Errorf("the reply's headers (-want +got):\n%s", diff)
		}
		if got.version != version || got.code != http.StatusTeapot || got.complete != "<html>" || got.trailer().Get("X-Sum") != "7" {
			t.Errorf("reply = %+v with trailer %v", got, got.trailer())
		}
	})
}

// The task goes on only when the client has the part before, so a buffer would stall both.
func TestEachPartOfAReplyArrivesBeforeTheNextIsWritten(t *testing.T) {
	for name, header := range map[string]http.Header{
		"events":       {"Content-Type": {"text/event-stream"}},
		"chunks":       {"Content-Type": {"application/x-ndjson"}},
		"known length": {"Content-Length": {"6"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBothVersions(t, func(t *testing.T, version int) {
				parts := make(chan string)
				r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
					for name := range header {
						w.Header().Set(name, header.Get(name))
					}
					w.(http.Flusher).Flush()
					for part := range parts {
						_, _ = io.WriteString(w, part)
						w.(http.Flusher).Flush()
					}
				})
				defer close(parts)
				r.speak(version)
				got := r.send(http.MethodGet, site, nil)
				for _, part := range []string{"a", "bc", "def"} {
					parts <- part
					r.expect(got.body, part)
				}
			})
		})
	}
}

func echo(w http.ResponseWriter, request *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	for buffer := make([]byte, 4096); control.Flush() == nil; {
		n, err := request.Body.Read(buffer)
		if _, _ = w.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func TestUploadAndReplyFlowAtOnce(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		r := newRig(t, echo)
		r.speak(version)
		body, upload := io.Pipe()
		defer upload.Close()
		got := r.send(http.MethodPost, site, io.MultiReader(strings.NewReader("first"), body))
		r.expect(got.body, "first")
		for _, part := range []string{"second", "third"} {
			_, _ = io.WriteString(upload, part)
			r.expect(got.body, part)
		}
	})
}

func TestLargeBodiesArriveWhole(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		r := newRig(t, echo)
		r.speak(version)
		for _, size := range []int{1, 32 << 10, 32<<10 + 1, 8 << 20} {
			sent := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
			got, err := io.ReadAll(r.send(http.MethodPut, site, bytes.NewReader(sent)).body)
			if err != nil || !bytes.Equal(got, sent) {
				t.Errorf("of %d bytes, %d came back, with error %v", size, len(got), err)
			}
		}
	})
}

func TestReplyBeforeTheUploadHasEndedReachesTheCaller(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
			if request.Method == http.MethodPost {
				_ = http.NewResponseController(w).EnableFullDuplex()
				w.Header().Set("Connection", "close")
				w.WriteHeader(http.StatusRequestEntityTooLarge)
			}
		})
		r.speak(version)
		body, upload := io.Pipe()
		defer upload.Close()
		if got := r.send(http.MethodPost, site, io.MultiReader(strings.NewReader("start"), body)); got.code != http.StatusRequestEntityTooLarge {
			t.Errorf("the upload got %d, want 413", got.code)
		}
		if got := r.get(site); got.code != http.StatusOK {
			t.Errorf("the next request got %d, want 200", got.code)
		}
	})
}

// A model server stops generating when its connection ends.
func TestCallerWhoLeavesEndsTheTasksRequest(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		left := make(chan struct{})
		r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
			w.(http.Flusher).Flush()
			<-request.Context().Done()
			close(left)
		})
		r.speak(version)
		r.must(r.send(http.MethodGet, site, nil).hangUp())
		<-left
	})
}

func TestReplyThatBreaksOffDoesNotLookComplete(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		read := make(chan struct{})
		r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			w.(http.Flusher).Flush()
			<-read
			panic(http.ErrAbortHandler)
		})
		r.speak(version)
		got := r.send(http.MethodGet, site, nil)
		r.expect(got.body, "half")
		close(read)
		if _, err := io.ReadAll(got.body); err == nil {
			t.Error("the reply ended without an error")
		}
	})
}

func TestConnectionsAreSharedOnlyWithinOneLifeOfAContainer(t *testing.T) {
	r := newRig(t, hello)
	r.get(site)
	for name, change := range map[string]func(*endpoints.Status){
		"attempt": func(s *endpoints.Status) { s.Upstream.Allocation = "job.2" },
		"task":    func(s *endpoints.Status) { s.Upstream.Task++ },
		"run":     func(s *endpoints.Status) { s.Upstream.Run++ },
		"restart": func(s *endpoints.Status) { s.Upstream.Restarts++ },
		"port":    func(s *endpoints.Status) { s.Upstream.Port++ },
	} {
		before := r.dials.Load()
		r.change(change)
		if r.get(site); r.dials.Load() == before {
			t.Errorf("another %s got the connection of the one before", name)
		}
	}
	const requests = 20
	before := r.dials.Load()
	for range requests {
		r.get(site)
	}
	if dials := r.dials.Load() - before; dials > requests/2 {
		t.Errorf("%d requests took %d connections", requests, dials)
	}
}

func TestWebSocketCarriesBothWaysUntilTheGatewayStops(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
		conn, err := websocket.Accept(w, request, &websocket.AcceptOptions{Subprotocols: []string{"chat"}})
		if err != nil {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		message := fmt.Appendf(nil, "token %q", request.Header.Get("Authorization"))
		for err == nil && conn.Write(context.Background(), websocket.MessageText, message) == nil {
			_, message, err = conn.Read(context.Background())
		}
	})
	r.change(func(s *endpoints.Status) { s.Private = true })
	conn, _, err := websocket.Dial(t.Context(), site, &websocket.DialOptions{ //nolint:bodyclose // Dial owns the body
		HTTPClient: r.client, Subprotocols: []string{"chat"},
		HTTPHeader: http.Header{"Authorization": {"Bearer " + viewerToken}, "Origin": {site}},
	})
	r.must(err)
	defer func() { _ = conn.CloseNow() }()
	for _, want := range []string{`token ""`, "ping"} {
		if _, got, err := conn.Read(t.Context()); err != nil || string(got) != want || conn.Subprotocol() != "chat" {
			t.Fatalf("read %q and error %v in protocol %q, want %q in chat", got, err, conn.Subprotocol(), want)
		}
		r.must(conn.Write(t.Context(), websocket.MessageText, []byte("ping")))
	}
	r.stop()
	for err == nil {
		_, _, err = conn.Read(t.Context())
	}
}

func TestFailedHandshakesStayOutOfTheLog(t *testing.T) {
	r := newRig(t, hello)
	odd := r.trust.Clone()
	odd.NextProtos = []string{"panic serving"}
	for _, config := range []*tls.Config{odd, {ServerName: "web.jobs.test"}} {
		if conn, err := tls.Dial("tcp", r.address, config); err == nil {
			_ = conn.Close()
			t.Error("the handshake succeeded")
		}
	}
	if got := r.get("http://" + r.address); got.code != http.StatusBadRequest || !strings.Contains(got.complete, "HTTPS") {
		t.Errorf("a request in clear got %d %q, want a 400 that names HTTPS", got.code, got.complete)
	}
}
