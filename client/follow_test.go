package client_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"connectrpc.com/connect"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/gen/berth/v1/berthv1connect"
)

// A flakyServer sends four bytes of a log for each call, and then fails.
type flakyServer struct {
	berthv1connect.UnimplementedJobServiceHandler
	fail func() error
}

const wholeLog = "0123456789"

func (s *flakyServer) ReadLogs(_ context.Context, r *berthv1.ReadLogsRequest, stream *connect.ServerStream[berthv1.ReadLogsResponse]) error {
	offset := r.GetOffsets()["op"]
	end := min(int(offset)+4, len(wholeLog))
	err := stream.Send(&berthv1.ReadLogsResponse{Op: "op", Offset: offset, Data: []byte(wholeLog[offset:end])})
	if err != nil || end == len(wholeLog) {
		return err
	}
	return s.fail()
}

func newClient(t *testing.T, dial func(context.Context) (net.Conn, error)) *client.Client {
	c, err := client.New(client.Config{Dial: dial})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestLogsResumeUnlessTheServerRefused(t *testing.T) {
	for name, c := range map[string]struct {
		fail    func() error
		text    string
		refused bool
	}{
		"killed":   {func() error { panic(http.ErrAbortHandler) }, wholeLog, false},
		"stopping": {func() error { return connect.NewError(connect.CodeUnavailable, io.EOF) }, wholeLog, false},
		"refusing": {func() error { return connect.NewError(connect.CodeNotFound, errors.New("no")) }, "0123", true},
	} {
		t.Run(name, func(t *testing.T) {
			_, handler := berthv1connect.NewJobServiceHandler(&flakyServer{fail: c.fail})
			server := httptest.NewServer(handler)
			defer server.Close()
			berth := newClient(t, func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) })
			var (
				request berthv1.ReadLogsRequest
				text    string
				last    error
			)
			for chunk, err := range berth.ReadLogs(t.Context(), &request) {
				text, last = text+string(chunk.GetData()), err
			}
			if text != c.text || (last != nil) != c.refused || request.Offsets != nil {
				t.Errorf("read %q, %v, and left the request as %v; want %q", text, last, &request, c.text)
			}
		})
	}
}

func TestWatchGivesUpOnAServerThatStaysAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int32
		berth := newClient(t, func(context.Context) (net.Conn, error) {
			dials.Add(1)
			return nil, net.ErrClosed
		})
		var last error
		for _, err := range berth.WatchJob(t.Context(), "id") {
			last = err
		}
		if !errors.Is(last, net.ErrClosed) || dials.Load() < 2 {
			t.Errorf("after %d dials: %v, want several and the dialer's error", dials.Load(), last)
		}
	})
}
