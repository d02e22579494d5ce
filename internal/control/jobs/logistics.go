package jobs

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/mr-tron/base58"

	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/outbound"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/jobspec"
)

// As on Nosana's node, but for callTimeout, which it lacks.
const (
	callAttempts   = 4
	callPause      = 10 * time.Second
	callTimeout    = 5 * time.Minute
	collectionTime = 60 * time.Second
)

// A Courier makes the calls of jobs' logistics, signed as a Nosana node signs them.
type Courier struct {
	client *http.Client
	key    ed25519.PrivateKey
}

// NewCourier returns a courier with the cluster's signing key. The client must
// apply the rules for addresses that users supply.
func NewCourier(ctx context.Context, s *store.Store, client *http.Client) (*Courier, error) {
	seed, err := s.Key(ctx, "logistics", func() ([]byte, error) {
		seed := make([]byte, ed25519.SeedSize)
		rand.Read(seed)
		return seed, nil
	})
	if err != nil {
		return nil, err
	}
	return &Courier{client: client, key: ed25519.NewKeyFromSeed(seed)}, nil
}

// Address returns the public key, in base58, by which a receiver checks the calls.
func (c *Courier) Address() string { return base58.Encode(c.key.Public().(ed25519.PublicKey)) }

// call returns the start of a 2xx answer. With send it posts what that writes.
func (c *Courier) call(ctx context.Context, job string, endpoint model.Secret, send func(io.Writer) error) (answer []byte, err error) {
	target := flow.TransferURL(endpoint, job)
	for attempt := 1; ; attempt++ {
		if answer, err = c.callOnce(ctx, job, target, send); err == nil {
			return answer, nil
		}
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		if attempt == callAttempts || errors.Is(err, outbound.ErrRefused) || sleep(ctx, callPause) != nil {
			return nil, fmt.Errorf("%s: %w", outbound.Redact(target), err)
		}
	}
}

func (c *Courier) callOnce(ctx context.Context, job, target string, send func(io.Writer) error) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", fmt.Sprintf("%s:%s:%d", job, base58.Encode(ed25519.Sign(c.key, []byte(job))), time.Now().UnixMilli()))
	if send != nil {
		if err := setBody(request, send); err != nil {
			return nil, err
		}
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode/100 != 2:
		return nil, fmt.Errorf("the answer was %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	case response.Request.Method != request.Method:
		return nil, errors.New("it redirects a POST to a GET, which drops the result; give the final address")
	case send != nil:
		return nil, nil
	}
	return io.ReadAll(io.LimitReader(response.Body, jobspec.MaxSize+1))
}

// setBody makes the request a POST that streams. Many small servers cannot read
// a chunked body, so send runs once more beforehand, to measure it.
func setBody(request *http.Request, send func(io.Writer) error) (err error) {
	var length counter
	if err := send(&length); err != nil {
		return err
	}
	request.Method, request.ContentLength = http.MethodPost, int64(length)
	request.Header.Set("Content-Type", "application/json")
	request.GetBody = func() (io.ReadCloser, error) {
		r, w := io.Pipe()
		go func() { w.CloseWithError(send(w)) }() // the transport closes r, which ends this
		return r, nil
	}
	request.Body, err = request.GetBody()
	return err
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func (e *Errands) fetchDefinition(ctx context.Context, job model.Job) error {
	stub, err := e.Jobs.Store.Plan(ctx, job.ID)
	if err != nil {
		return err
	}
	definition, err := e.Courier.call(ctx, job.ID, stub.Logistics.Send.URL, nil)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return e.Jobs.Ledger.Commit(ctx, giveUp(job.ID, model.JobError{Message: "cannot fetch the definition from " + err.Error()}))
	}
	if _, err = e.Jobs.replaceStub(ctx, job, definition); errors.Is(err, model.ErrInvalid) || errors.Is(err, model.ErrConflict) || errors.Is(err, model.ErrDenied) {
		return e.Jobs.Ledger.Commit(ctx, giveUp(job.ID, model.JobError{Invalid: true, Message: "the fetched definition cannot run: " + err.Error()}))
	}
	return err
}

func (e *Errands) postResult(ctx context.Context, job model.Job) error {
	v, err := e.Jobs.Get(ctx, job.ID)
	if err != nil {
		return err
	}
	_, err = e.Courier.call(ctx, job.ID, v.Plan.Logistics.Receive.URL, func(w io.Writer) error { return e.Jobs.writeResult(ctx, v, w) })
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		err = fmt.Errorf("cannot deliver the result to %w", err)
	}
	return e.Jobs.Ledger.Commit(ctx, delivered(job.ID, err))
}

// limitCollection counts from now, so that an outage does not use up the owner's time.
func (e *Errands) limitCollection(ctx context.Context, job model.Job) error {
	if err := sleep(ctx, collectionTime); err != nil {
		return err
	}
	failure := fmt.Errorf("nobody read the result within %s; `berth job result` still has it", collectionTime)
	return e.Jobs.Ledger.Commit(ctx, delivered(job.ID, failure))
}
