package client

import (
	"context"
	"iter"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

const (
	// reconnectFor is how long a stream that has been cut waits for the server.
	reconnectFor   = time.Minute
	reconnectEvery = 100 * time.Millisecond
	// quietStream is how long a stream must last to count as having worked
	// although it brought nothing.
	quietStream = 20 * time.Second
)

// WatchJob yields a job's updates until it has ended. If the server restarts
// meanwhile it goes on, with an update that has all the ops.
func (c *Client) WatchJob(ctx context.Context, id string) iter.Seq2[*berthv1.WatchJobResponse, error] {
	return resume(ctx, func() (*connect.ServerStreamForClient[berthv1.WatchJobResponse], error) {
		return c.Jobs.WatchJob(ctx, &berthv1.WatchJobRequest{Id: id})
	}, func(*berthv1.WatchJobResponse) {})
}

// ReadLogs yields a job's logs. If the server restarts meanwhile it goes on from
// the next byte, though it may repeat the mark of an op's end. For a job with
// retries, set the request's attempt.
func (c *Client) ReadLogs(ctx context.Context, request *berthv1.ReadLogsRequest) iter.Seq2[*berthv1.ReadLogsResponse, error] {
	request = proto.CloneOf(request)
	if request.Offsets == nil {
		request.Offsets = map[string]int64{}
	}
	return resume(ctx, func() (*connect.ServerStreamForClient[berthv1.ReadLogsResponse], error) {
		return c.Jobs.ReadLogs(ctx, request)
	}, func(chunk *berthv1.ReadLogsResponse) {
		if !chunk.GetEnd() {
			request.Offsets[chunk.GetOp()] = chunk.GetOffset() + int64(len(chunk.GetData()))
		}
	})
}

// resume opens a stream again whenever it fails for a reason that is not the
// server's answer. note sees each message first.
func resume[T any](ctx context.Context, open func() (*connect.ServerStreamForClient[T], error), note func(*T)) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		var giveUp time.Time
		for {
			opened := time.Now()
			stream, err := open()
			if err == nil {
				for stream.Receive() {
					giveUp = time.Time{}
					if note(stream.Msg()); !yield(stream.Msg(), nil) {
						_ = stream.Close()
						return
					}
				}
				err = stream.Err()
				_ = stream.Close()
			}
			if err == nil {
				return
			}
			if giveUp.IsZero() || time.Since(opened) > quietStream {
				giveUp = time.Now().Add(reconnectFor)
			}
			answered := connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeUnavailable
			if answered || ctx.Err() != nil || time.Now().After(giveUp) {
				yield(nil, err)
				return
			}
			select {
			case <-time.After(reconnectEvery):
			case <-ctx.Done():
			}
		}
	}
}
