package gateway_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/endpoints"
	"github.com/berth/berth/internal/gateway"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/test/testbed"
)

const (
	site = "https://web.jobs.test"

	viewerToken   = "berth_1_VIEWER"
	strangerToken = "berth_2_STRANGER"
	removedToken  = "berth_3_REMOVED"
	unreadToken   = "berth_4_UNREAD"
)

// A rig is a gateway with one endpoint, "web", which leads to a server of the test's.
type rig struct {
	*testing.T
	task    *httptest.Server
	address string
	trust   *tls.Config
	client  *http.Client
	dials   atomic.Int64
	// stop returns when Serve has.
	stop func()

	mu        sync.Mutex // guards the fields below
	status    endpoints.Status
	dialError error
	log       bytes.Buffer
}

func newRig(t *testing.T, task http.HandlerFunc) *rig {
	r := &rig{T: t, task: httptest.NewServer(task)}
	t.Cleanup(r.task.Close)
	r.status = endpoints.Status{State: endpoints.Serving, Namespace: "ours", Upstream: endpoints.Upstream{Allocation: "job.1", Port: 8080}}
	certificate, key, err := testbed.SelfSigned(time.Now().Add(time.Hour), "*.jobs.test")
	r.must(err)
	pair, err := tls.X509KeyPair(certificate, key)
	r.must(err)
	r.trust = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "web.jobs.test"}
	r.trust.RootCAs.AddCert(pair.Leaf)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	r.address = listener.Addr().String()

	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() {
		served <- gateway.Serve(ctx, listener, gateway.Config{
			Endpoints: r, Access: r, Domain: "jobs.test", Log: slog.New(slog.NewTextHandler(r, nil)),
			TLS: &tls.Config{Certificates: []tls.Certificate{pair}},
		})
	}()
	r.stop = sync.OnceFunc(func() {
		cancel()
		r.must(<-served)
	})
	t.Cleanup(func() {
		r.client.CloseIdleConnections()
		r.stop()
		if log := r.takeLog(); log != "" {
			t.Errorf("the gateway logged:\n%s", log)
		}
	})
	r.speak(1)
	return r
}

// speak sets the major version of HTTP that the client uses.
func (r *rig) speak(version int) {
	r.client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", r.address) },
		TLSClientConfig: r.trust.Clone(), ForceAttemptHTTP2: version == 2, DisableCompression: true,
	}}
}

// inBothVersions runs a test over HTTP/1.1 and over HTTP/2.
func inBothVersions(t *testing.T, test func(t *testing.T, version int)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, 1) })
	t.Run("HTTP2", func(t *testing.T) { test(t, 2) })
}

func (r *rig) change(change func(*endpoints.Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.status)
}

func (r *rig) Lookup(_ context.Context, id string) (endpoints.Status, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if id != "web" {
		return endpoints.Status{}, model.ErrNotFound
	}
	return r.status, nil
}

func (r *rig) Dial(context.Context, endpoints.Upstream) (net.Conn, error) {
	r.dials.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dialError != nil {
		return nil, r.dialError
	}
	return net.Dial("tcp", r.task.Listener.Addr().String())
}

func (r *rig) Authenticate(_ context.Context, bearer string) (access.Caller, error) {
	switch bearer {
	case viewerToken:
		return access.Caller{Roles: model.Roles{"ours": model.RoleViewer}}, nil
	case strangerToken:
		return access.Caller{Roles: model.Roles{"theirs": model.RoleAdmin}}, nil
	case unreadToken:
		return access.Caller{}, errors.New("the disk is gone")
	}
	return access.Caller{}, access.ErrUnauthenticated
}

func (r *rig) While(ctx context.Context, _ access.Caller, _ model.Role, _ string) (context.Context, context.CancelFunc) {
	return context.WithCancel(ctx)
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) takeLog() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.log.Reset()
	return r.log.String()
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// A reply's body is closed when the test ends.
type reply struct {
	code, version   int
	header          http.Header
	body            io.Reader
	trailer         func() http.Header
	hangUp          func() error
	state, complete string
}

// send returns at the reply's header. headers are names and values in turn.
func (r *rig) send(method, url string, body io.Reader, headers ...string) reply {
	r.Helper()
	request, err := http.NewRequest(method, url, body)
	r.must(err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := r.client.Do(request)
	r.must(err)
	r.Cleanup(func() { _ = response.Body.Close() })
	return reply{
		code: response.StatusCode, version: response.ProtoMajor, header: response.Header, state: response.Header.Get("X-Berth-State"),
		body: response.Body, hangUp: response.Body.Close, trailer: func() http.Header { return response.Trailer },
	}
}

// get reads the complete reply.
func (r *rig) get(url string, headers ...string) reply {
	r.Helper()
	got := r.send(http.MethodGet, url, nil, headers...)
	body, err := io.ReadAll(got.body)
	r.must(err)
	got.complete = string(body)
	return got
}

// expect reads exactly this from a stream.
func (r *rig) expect(stream io.Reader, want string) {
	r.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(stream, got); err != nil || string(got) != want {
		r.Fatalf("read %q and error %v, want %q", got, err, want)
	}
}

func hello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }
