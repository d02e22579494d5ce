package client

import (
	"context"

	"google.golang.org/protobuf/proto"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// SubmitJob makes exactly one job, even if the server is lost before it has answered.
// A request without an idempotency key is sent with a new one; give your own to be
// safe against a restart of your program too.
func (c *Client) SubmitJob(ctx context.Context, request *berthv1.SubmitJobRequest) (response *berthv1.SubmitJobResponse, err error) {
	if request.GetIdempotencyKey() == "" {
		request = proto.CloneOf(request)
		request.IdempotencyKey = NewIdempotencyKey()
	}
	err = c.Retry(ctx, func() error {
		response, err = c.Jobs.SubmitJob(ctx, request)
		return err
	})
	return response, err
}

// WaitJob returns a job once it has ended. A job that has failed is no error.
func (c *Client) WaitJob(ctx context.Context, id string) (job *berthv1.Job, err error) {
	for update, err := range c.WatchJob(ctx, id) {
		if err != nil {
			return nil, err
		}
		job = update.GetJob()
	}
	return job, nil
}
