package health_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/health"
)

func serve(t *testing.T, handler http.HandlerFunc) health.Dialer {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return func(ctx context.Context, _ uint16) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}
}

func await(ctx context.Context, dial health.Dialer, checks ...model.HealthCheck) (reasons []string, err error) {
	err = health.Await(ctx, dial, []model.Port{{First: 80, Checks: checks}}, func(reason string) { reasons = append(reasons, reason) })
	return reasons, err
}

func TestEveryCheckMustPassOnce(t *testing.T) {
	requests := make(chan string, 10)
	dial := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- strings.Join([]string{r.Method, r.Host + r.RequestURI, r.Header.Get("Content-Type"), string(body)}, " ")
		if n := len(requests); n == 2 || n == 3 {
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		}
	})
	reasons, err := await(t.Context(), dial,
		model.HealthCheck{Method: "POST", Path: "run", Body: "{}", Headers: map[string]string{"host": "model"}, ExpectedStatus: 200},
		model.HealthCheck{Method: "GET", Path: "/up?key=k", ExpectedStatus: 200})
	if diff := cmp.Diff([]string{"port 80: its GET check was answered with 302, not 200"}, reasons); diff != "" || err != nil {
		t.Fatalf("reasons: %v (-want +got):\n%s", err, diff)
	}
	const get = "GET localhost:80/up?key=k  "
	for _, want := range []string{"POST model/run application/json {}", get, get, get} {
		if got := <-requests; got != want {
			t.Errorf("request %q, want %q", got, want)
		}
	}
}

func TestWebSocketCheckWaitsForItsText(t *testing.T) {
	var connections atomic.Int32
	dial := serve(t, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		_ = conn.Write(r.Context(), websocket.MessageText, []byte("loading"))
		if connections.Add(1) > 1 {
			_ = conn.Write(r.Context(), websocket.MessageText, []byte("now ready"))
		}
	})
	reasons, err := await(t.Context(), dial, model.HealthCheck{WebSocket: true, ExpectedText: "ready"})
	if diff := cmp.Diff([]string{"port 80: the WebSocket closed without sending the expected text"}, reasons); diff != "" || err != nil {
		t.Errorf("reasons: %v (-want +got):\n%s", err, diff)
	}
}

func TestEachKindOfFailureIsToldOnceWithoutThePath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int32
		dial := func(context.Context, uint16) (net.Conn, error) {
			switch n := int(dials.Add(1)); {
			case n <= 3:
				return nil, syscall.ECONNREFUSED
			case n <= 6:
				return nil, &net.OpError{Op: "read", Source: &net.TCPAddr{Port: n}, Err: syscall.ECONNRESET}
			default:
				silent, _ := net.Pipe()
				return silent, nil
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		reasons, err := await(ctx, dial, model.HealthCheck{Method: "GET", Path: "/?key=secret"})
		want := []string{
			"port 80: nothing listens there (a server must listen on 0.0.0.0, not 127.0.0.1)",
			"port 80: connection reset by peer",
			"port 80: no fitting answer within 15s",
			"port 80: no fitting answer within 30s",
		}
		if diff := cmp.Diff(want, reasons); diff != "" || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("reasons: %v (-want +got):\n%s", err, diff)
		}
	})
}
