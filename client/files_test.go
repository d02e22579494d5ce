package client_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/gen/berth/v1/berthv1connect"
)

// A dyingServer sends one byte of an output for each call.
type dyingServer struct {
	berthv1connect.UnimplementedFileServiceHandler
}

const wholeOutput = "tar"

func (dyingServer) ReadOutput(_ context.Context, r *berthv1.ReadOutputRequest, stream *connect.ServerStream[berthv1.ReadOutputResponse]) error {
	offset := int(r.GetOffset())
	if offset > 0 && r.GetVersion() != "first run" {
		return connect.NewError(connect.CodeFailedPrecondition, errors.New("another version"))
	}
	err := stream.Send(&berthv1.ReadOutputResponse{Data: []byte{wholeOutput[offset]}, Version: "first run"})
	if offset+1 < len(wholeOutput) {
		panic(http.ErrAbortHandler)
	}
	return err
}

func TestOutputResumesAtTheSameVersion(t *testing.T) {
	_, handler := berthv1connect.NewFileServiceHandler(dyingServer{})
	server := httptest.NewServer(handler)
	defer server.Close()
	berth := newClient(t, func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) })
	var got string
	for piece, err := range berth.ReadOutput(t.Context(), "job", "op") {
		if got += string(piece.GetData()); err != nil {
			t.Fatal(err)
		}
	}
	if got != wholeOutput {
		t.Errorf("read %q, want %q", got, wholeOutput)
	}
}
