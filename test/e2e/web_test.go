package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"testing"

	"github.com/berth/berth/test/testbed"
)

// gatewayAddress is one that no other test has, so that a server finds it free
// after a restart.
func gatewayAddress() string {
	return fmt.Sprintf("127.%d.%d.%d:8443", 100+rand.IntN(100), rand.IntN(256), 1+rand.IntN(254))
}

// A web is an installation with a gateway, and a client for which every host name
// leads there.
type web struct {
	*berth
	address string
	client  *http.Client
}

func newWeb(t *testing.T, s setup) *web {
	t.Helper()
	w := &web{address: gatewayAddress()}
	s.settings += "\nlisten: " + w.address
	w.berth = newBerthWith(t, s)
	if !s.cold {
		w.trust(w.must("server", "ca"))
	}
	return w
}

// trust makes a client that accepts only what this certificate has signed.
func (w *web) trust(certificate string) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(certificate))
	w.client = &http.Client{Timeout: patience, Transport: &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", w.address) },
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
	}}
}

// A webReply is the task's, or with a State the gateway's own.
type webReply struct {
	code           int
	header         http.Header
	body           string
	State, Message string
}

// get asks for JSON. headers are names and values in turn.
func (w *web) get(url string, headers ...string) webReply {
	w.t.Helper()
	request, err := http.NewRequest(http.MethodGet, url, nil)
	check(w.t, err)
	request.Header.Set("Accept", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := w.client.Do(request)
	check(w.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(w.t, err)
	a := webReply{code: response.StatusCode, header: response.Header, body: string(body)}
	if a.header.Get("X-Berth-State") != "" {
		check(w.t, json.Unmarshal(body, &a))
	}
	return a
}

// String reads like "200 hello" or "503 starting".
func (a webReply) String() string {
	if a.State != "" {
		return fmt.Sprint(a.code, " ", a.State)
	}
	return fmt.Sprint(a.code, " ", a.body)
}

func (w *web) expect(url, want string, headers ...string) webReply {
	w.t.Helper()
	got := w.get(url, headers...)
	if got.String() != want {
		w.t.Errorf("%s answers %d %s, want %s", url, got.code, got.body, want)
	}
	return got
}

// awaitServing returns the first answer other than "starting", which must be this one.
func (w *web) awaitServing(url, want string) {
	w.t.Helper()
	var got webReply
	eventually(w.t, url+" has started", func() bool {
		got = w.get(url)
		return got.State != "starting"
	})
	if got.String() != want {
		w.t.Errorf("%s answers %d %s, want %s", url, got.code, got.body, want)
	}
}

// sites is a script that starts a server on each port, whose page is the text and
// the port, and waits at the gate.
func sites(text string, ports ...int) (script string) {
	for _, port := range ports {
		script += fmt.Sprintf("mkdir /tmp/%d; printf %%s %s%[1]d > /tmp/%[1]d/index.html; httpd -p %[1]d -h /tmp/%[1]d; ", port, text)
	}
	return script + gate
}

// checkedPort exposes a port whose /ok must be there.
func checkedPort(port int) fields {
	return fields{"port": port, "health_checks": []fields{{"type": "http", "method": "GET", "path": "/ok", "expected_status": 200, "continuous": true}}}
}

// listenInside lets the test be a running op's server, for what busybox cannot do.
func (b *berth) listenInside(o opInfo, port int) net.Listener {
	b.t.Helper()
	listener, err := testbed.ListenInside(o.PID, port)
	check(b.t, err)
	b.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (b *berth) serveInside(o opInfo, port int, handler http.HandlerFunc) {
	b.t.Helper()
	server, listener := &http.Server{Handler: handler}, b.listenInside(o, port)
	go func() { _ = server.Serve(listener) }()
	b.t.Cleanup(func() { _ = server.Close() })
}

// A flowEndpoint is an entry of a flow state's secrets.
type flowEndpoint struct {
	OpID, URL, Status string
	Port              int
}

func (b *berth) flowEndpoints(id string) map[string]flowEndpoint {
	b.t.Helper()
	return decode[map[string]flowEndpoint](b.t, string(b.result(id).Secrets[id]))
}

// expectBytes reads exactly this from a stream.
func expectBytes(t *testing.T, stream io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(stream, got); err != nil || string(got) != want {
		t.Fatalf("read %q and error %v, want %q", got, err, want)
	}
}
