package client

import (
	"context"
	"iter"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// quietStream is how long a stream must last to count as having worked although it
// brought nothing.
const quietStream = 20 * time.Second

// WatchJob yields a job's updates until it has ended, across restarts of the server.
func (c *Client) WatchJob(ctx context.Context, id string) iter.Seq2[*berthv1.WatchJobResponse, error] {
	request := &berthv1.WatchJobRequest{Id: id}
	return resume(ctx, c, func() (*connect.ServerStreamForClient[berthv1.WatchJobResponse], error) {
		return c.Jobs.WatchJob(ctx, request)
	}, func(update *berthv1.WatchJobResponse) {
		// The start of an id may not stay unique.
		request.Id, request.Revision = update.GetJob().GetId(), update.GetRevision()
	})
}

// WatchSweep yields a sweep's progress until it has ended, across restarts of the server.
func (c *Client) WatchSweep(ctx context.Context, id string) iter.Seq2[*berthv1.WatchSweepResponse, error] {
	return resume(ctx, c, func() (*connect.ServerStreamForClient[berthv1.WatchSweepResponse], error) {
		return c.Sweeps.WatchSweep(ctx, &berthv1.WatchSweepRequest{Id: id})
	}, func(update *berthv1.WatchSweepResponse) { id = update.GetSweep().GetId() })
}

// WatchJobs yields the changes of the namespace's jobs after a revision, such as that
// of a list, or from zero every job and then its changes. It goes on across restarts of
// the server until the context ends, and may then repeat a change. It fails with
// connect.CodeOutOfRange if the revision is too old.
func (c *Client) WatchJobs(ctx context.Context, revision int64) iter.Seq2[*berthv1.WatchJobsResponse, error] {
	return resume(ctx, c, func() (*connect.ServerStreamForClient[berthv1.WatchJobsResponse], error) {
		return c.Jobs.WatchJobs(ctx, &berthv1.WatchJobsRequest{Revision: revision})
	}, func(update *berthv1.WatchJobsResponse) { revision = update.GetRevision() })
}

// ReadLogs yields a job's logs. If the server restarts meanwhile it goes on from
// the next byte, though it may repeat the mark of an op's end. For a job with
// retries, set the request's attempt.
func (c *Client) ReadLogs(ctx context.Context, request *berthv1.ReadLogsRequest) iter.Seq2[*berthv1.ReadLogsResponse, error] {
	request = proto.CloneOf(request)
	if request.Offsets == nil {
		request.Offsets = map[string]int64{}
	}
	return resume(ctx, c, func() (*connect.ServerStreamForClient[berthv1.ReadLogsResponse], error) {
		return c.Jobs.ReadLogs(ctx, request)
	}, func(chunk *berthv1.ReadLogsResponse) {
		if !chunk.GetEnd() {
			request.Offsets[chunk.GetOp()] = chunk.GetOffset() + int64(len(chunk.GetData()))
		}
	})
}

// resume opens a stream again whenever it fails for a reason that is not the
// server's answer. note sees each message first.
func resume[T any](ctx context.Context, c *Client, open func() (*connect.ServerStreamForClient[T], error), note func(*T)) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		var o outage
		for {
			opened := time.Now()
			stream, err := open()
			if err == nil {
				for stream.Receive() {
					o = outage{}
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
			if time.Since(opened) > quietStream {
				o = outage{}
			}
			if !c.sitOut(ctx, &o, err) {
				yield(nil, err)
				return
			}
		}
	}
}
