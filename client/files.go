package client

import (
	"context"
	"iter"

	"connectrpc.com/connect"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// ReadOutput yields the tar of an op's output directory, in pieces. If the server
// restarts meanwhile it goes on from the next byte.
func (c *Client) ReadOutput(ctx context.Context, job, op string) iter.Seq2[*berthv1.ReadOutputResponse, error] {
	request := &berthv1.ReadOutputRequest{Job: job, Op: op}
	return resume(ctx, c, func() (*connect.ServerStreamForClient[berthv1.ReadOutputResponse], error) {
		return c.Files.ReadOutput(ctx, request)
	}, func(piece *berthv1.ReadOutputResponse) {
		request.Version = piece.GetVersion()
		request.Offset += int64(len(piece.GetData()))
	})
}
