package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/client"
)

// remotePatience is how long a command waits for a cluster that it has lost. A laptop
// may be changing networks.
const remotePatience = 5 * time.Minute

// retry is Client.Retry, but it does not wait for a local server that was never there.
func retry(ctx context.Context, c *client.Client, call func() error) error {
	return c.Retry(ctx, func() error {
		err := call()
		if absent, ok := errors.AsType[*dialError](err); ok && absent.first {
			return absent
		}
		return err
	})
}

// ask retries a call that is safe to repeat.
func ask[Request, Response any](ctx context.Context, c *client.Client, call func(context.Context, Request) (Response, error), r Request) (response Response, err error) {
	err = retry(ctx, c, func() error {
		response, err = call(ctx, r)
		return err
	})
	return response, err
}

// create retries a call with an idempotency key, until a signal waits in the channel,
// which may be nil. If the outcome stays unknown, its error says how to go on.
func create[Request interface{ GetIdempotencyKey() string }, Response any](ctx context.Context, c *client.Client, signals <-chan os.Signal,
	call func(context.Context, Request) (Response, error), r Request,
) (response Response, err error) {
	var tried, unknown bool
	err = retry(ctx, c, func() error {
		if tried && len(signals) > 0 {
			return errors.New("interrupted while waiting for the server")
		}
		response, err = call(ctx, r)
		_, noSocket := errors.AsType[*dialError](err)
		_, unreachable := errors.AsType[*client.UnreachableError](err)
		if tried = true; !noSocket && !unreachable {
			unknown = !connect.IsWireError(err) || connect.CodeOf(err) == connect.CodeUnavailable
		}
		return err
	})
	if err != nil && unknown {
		err = fmt.Errorf("%s\nthe server may have accepted the request; to be sure of exactly one, repeat the command with --idempotency-key %s",
			strings.TrimSuffix(explain(err), whatWasAccepted), r.GetIdempotencyKey())
	}
	return response, err
}

// explainUnreachable adds the way out.
func explainUnreachable(e *client.UnreachableError) string {
	untrusted, ok := errors.AsType[*client.UntrustedError](e)
	switch {
	case !ok:
		return e.Error() + "\ncheck the address, and that the server runs with --listen; `berth context ls` shows where commands go"
	case untrusted.Foreign:
		return e.Error() + "\nit was sent nothing; if the cluster has really changed, get a new token from its admin and run `berth login ADDRESS`"
	}
	return e.Error() + "\nit was sent nothing; name its authority with `berth login ADDRESS --ca FILE`, or with BERTH_CA beside " + serverVariable
}
