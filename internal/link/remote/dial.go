package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// dialTimeout bounds the connection and handshake with one address.
	dialTimeout = 5 * time.Second
	// headStart is how long an address is tried alone. One that neither answers nor
	// refuses, such as a frozen server's, holds up the next for no longer.
	headStart = time.Second
)

// reach returns the first of the addresses to welcome the greeting, with its connection.
// Only one is greeted at a time. It gives up at once on a failure that is final.
func (id Identity) reach(ctx context.Context, addresses []string, config *tls.Config, hello greeting, final func(error) bool) (string, *tls.Conn, welcome, error) {
	var failures []error
	for left := slices.Clone(addresses); len(left) > 0; {
		winner, conn, failed := race(ctx, left, func(ctx context.Context, address string) (*tls.Conn, error) {
			return id.connect(ctx, address, config)
		})
		for _, address := range left {
			if err := failed[address]; err != nil {
				failures = append(failures, fmt.Errorf("connect to %s: %w", address, err))
			}
		}
		if conn == nil {
			break
		}
		answer, err := greet(ctx, winner, conn, hello)
		if err == nil {
			return winner, conn, answer, nil
		}
		if final(err) {
			return "", nil, welcome{}, err
		}
		failures = append(failures, err)
		left = slices.DeleteFunc(left, func(address string) bool { return address == winner || failed[address] != nil })
	}
	if len(failures) == 0 {
		return "", nil, welcome{}, errors.New("no address of a server is known; join again with a new token")
	}
	return "", nil, welcome{}, errors.Join(failures...)
}

// race returns the first connection to be made, if any, and the failures before it.
func race(ctx context.Context, addresses []string, connect func(context.Context, string) (*tls.Conn, error)) (winner string, conn *tls.Conn, failed map[string]error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failed = map[string]error{}
	var mu sync.Mutex // guards the results
	var tries sync.WaitGroup
	for i, address := range addresses {
		if i > 0 && ctx.Err() != nil {
			break
		}
		done := make(chan struct{})
		tries.Go(func() {
			defer close(done)
			made, err := connect(ctx, address)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case conn == nil && err == nil:
				winner, conn = address, made
				cancel()
			case conn == nil:
				failed[address] = err
			case err == nil:
				_ = made.Close()
			}
		})
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(headStart):
		}
	}
	tries.Wait()
	return winner, conn, failed
}

func (id Identity) connect(ctx context.Context, address string, config *tls.Config) (*tls.Conn, error) {
	if id.Dial == nil {
		conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}).DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		return conn.(*tls.Conn), nil
	}
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	conn, err := id.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return tls.Client(conn, config), nil
}

// greet closes the connection unless the server welcomes it. A refusal is a *failure.
func greet(ctx context.Context, address string, conn *tls.Conn, hello greeting) (answer welcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	door := newStream(conn)
	keep := context.AfterFunc(ctx, door.abort)
	if err = send(door, hello); err == nil {
		answer, err = expect[welcome](door)
	}
	if keep() && err == nil {
		return answer, nil
	}
	door.abort()
	if !refused(err) {
		err = fmt.Errorf("the server at %s hung up or did not answer; its clock or this machine's may be wrong", address)
	}
	return answer, err
}

// refused reports whether the error is a server's answer.
func refused(err error) bool {
	_, is := errors.AsType[*failure](err)
	return is
}
