package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A station is a server with a main listener.
type station struct {
	*Relay
	address net.Addr
}

func newStation(t *testing.T, key byte) station {
	r, err := New(bytes.Repeat([]byte{key}, 32), slog.New(slog.DiscardHandler))
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	done := make(chan error)
	go func() { done <- r.Serve(t.Context(), Main, listener) }()
	t.Cleanup(func() { must(t, <-done) })
	return station{r, listener.Addr()}
}

func (s station) begin(t *testing.T, check func() error) *Term {
	term := s.Begin(map[Door]net.Addr{Main: s.address}, check)
	t.Cleanup(term.End)
	return term
}

func holds() error { return nil }

// call sends a word to a station's listener.
func (s station) call(t *testing.T) *net.TCPConn {
	conn, err := net.Dial("tcp", s.address.String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, "hello")
	must(t, err)
	return conn.(*net.TCPConn)
}

func take(t *testing.T, term *Term) net.Conn {
	conn, err := term.Listener(Main).Accept()
	must(t, err)
	return conn
}

func wantAll(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	if got, _ := io.ReadAll(conn); string(got) != want {
		t.Errorf("read %q, want %q", got, want)
	}
}

func TestConnectionWaitsForAnActiveServerAndArrivesAsItWas(t *testing.T) {
	active, standby := newStation(t, 1), newStation(t, 1)
	for _, entry := range []station{standby, active} {
		client := entry.call(t)
		must(t, client.CloseWrite())
		// The first address is a balancer's, which leads back to the standby.
		standby.Follow("a", []string{standby.address.String(), active.address.String()})
		term := active.begin(t, holds)
		served := take(t, term)
		wantAll(t, served, "hello")
		if from, to := served.RemoteAddr().String(), served.LocalAddr().String(); from != client.LocalAddr().String() || to != entry.address.String() {
			t.Errorf("it came from %s to %s, want from %s to %s", from, to, client.LocalAddr(), entry.address)
		}
		_, err := io.WriteString(served, "answer")
		must(t, errors.Join(err, served.Close()))
		wantAll(t, client, "answer")
		term.End()
	}
}

func TestTakeoverCutsWhatWasRelayedToTheFormerServer(t *testing.T) {
	active, standby := newStation(t, 1), newStation(t, 1)
	term := active.begin(t, holds)
	standby.Follow("a", []string{active.address.String()})
	client := standby.call(t)
	take(t, term) // and never answer
	standby.Follow("", nil)
	wantAll(t, client, "")
}

func TestNothingIsWrittenOnceTheLeaseHasLapsed(t *testing.T) {
	var lapsed atomic.Bool
	s := newStation(t, 1)
	term := s.begin(t, func() error {
		if lapsed.Load() {
			return io.ErrNoProgress
		}
		return nil
	})
	client := s.call(t)
	served := take(t, term)
	lapsed.Store(true)
	if _, err := io.WriteString(served, "stale"); !errors.Is(err, io.ErrNoProgress) {
		t.Errorf("Write = %v", err)
	}
	wantAll(t, client, "")
}

func TestEndOfATermClosesItsConnections(t *testing.T) {
	s := newStation(t, 1)
	term, client := s.begin(t, holds), s.call(t)
	take(t, term)
	term.End()
	wantAll(t, client, "")
}

func TestTunnelNeedsTheClustersKeyAtBothEnds(t *testing.T) {
	active, other := newStation(t, 1), newStation(t, 2)
	active.begin(t, holds)
	greet := func() error {
		_, err := other.greet(t.Context(), active.address.String(), greeting{Door: Main})
		return err
	}
	if err := greet(); err == nil || !strings.Contains(err.Error(), "not a server of this cluster") {
		t.Errorf("the dialling end said %v", err)
	}
	careless := other.tls.Clone()
	careless.VerifyConnection, other.tls = nil, careless
	if err := greet(); err == nil || !strings.Contains(err.Error(), "bad certificate") {
		t.Errorf("the answering end said %v", err)
	}
}

func TestMissingDoorIsRefusedAtOnce(t *testing.T) {
	active, standby := newStation(t, 1), newStation(t, 1)
	active.begin(t, holds)
	standby.Follow("a", []string{active.address.String()})
	for _, s := range []station{active, standby} {
		if _, err := s.Dial(context.Background(), "other", ""); !errors.Is(err, errNoDoor) {
			t.Errorf("Dial = %v", err)
		}
	}
}
