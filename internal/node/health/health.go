// Package health probes a task's ports to tell when it is ready.
package health

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/berth/berth/internal/model"
)

const (
	// Probes come quickly at first, so that a server that starts in milliseconds
	// is not waited on for seconds. A refused connection costs the task nothing,
	// so it is tried more often.
	firstPause          = 20 * time.Millisecond
	longestPause        = 5 * time.Second
	longestRefusedPause = time.Second

	// A probe's time limit doubles whenever it is reached: some checks run a
	// whole inference.
	firstTimeout   = 15 * time.Second
	longestTimeout = 10 * time.Minute
)

// A Dialer connects to one of the task's TCP ports.
type Dialer func(ctx context.Context, port uint16) (net.Conn, error)

// Await returns nil once every check of every port has passed. One that has
// passed is not repeated. failing is told each new reason for waiting.
func Await(ctx context.Context, dial Dialer, ports []model.Port, failing func(reason string)) error {
	for _, port := range ports {
		for _, check := range port.Checks {
			if err := awaitCheck(ctx, dial, port.First, check, failing); err != nil {
				return err
			}
		}
	}
	return nil
}

func awaitCheck(ctx context.Context, dial Dialer, port uint16, check model.HealthCheck, failing func(string)) error {
	client := &http.Client{
		Transport: &http.Transport{
			DisableKeepAlives: true,
			DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, port) },
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	var lastReason string
	for pause, timeout := firstPause, firstTimeout; ; pause = min(pause*3/2, longestPause) {
		probing, cancel := context.WithTimeout(ctx, timeout)
		err := probe(probing, client, port, check)
		timedOut := probing.Err() != nil
		cancel()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, syscall.ECONNREFUSED):
			err, pause = errors.New("nothing listens there (a server must listen on 0.0.0.0, not 127.0.0.1)"), min(pause, longestRefusedPause)
		case timedOut:
			err, timeout = fmt.Errorf("no fitting answer within %s", timeout), min(2*timeout, longestTimeout)
		}
		if reason := fmt.Sprintf("port %d: %v", port, err); reason != lastReason {
			lastReason = reason
			failing(reason)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
