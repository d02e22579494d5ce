package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"time"
)

var (
	errPlainHTTP = errors.New("plain HTTP is used only on loopback; serve the registry over HTTPS")
	errInward    = errors.New("a remote registry may not send Berth to a loopback or link-local address")
)

// A networkError is a request or a read that got no answer.
type networkError struct{ error }

func (e networkError) Unwrap() error { return e.error }

// guard sees every request, including those for tokens and after redirects.
// It refuses the unsafe ones, and ends those that stall. go-containerregistry
// by itself falls back to plain HTTP for private addresses and *.localhost.
type guard struct {
	next  http.RoundTripper
	stall time.Duration
	local bool // the registry is on loopback
	// plain, unless empty, is a host that may be spoken to in clear.
	plain string
}

func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	addr, err := netip.ParseAddr(name)
	return name == "localhost" || err == nil && addr.Unmap().IsLoopback()
}

func (g *guard) check(u *url.URL) error {
	addr, _ := netip.ParseAddr(u.Hostname()) // the zero address is in no range
	addr, loopback := addr.Unmap(), isLoopback(u.Host)
	switch {
	case u.Scheme != "https" && !loopback && u.Host != g.plain:
		return errPlainHTTP
	case !g.local && (loopback || addr.IsUnspecified() || addr.IsLinkLocalUnicast()):
		return errInward
	}
	return nil
}

func (g *guard) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := g.check(req.URL); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(g.stall, func() { cancel(fmt.Errorf("nothing arrived for %v", g.stall)) })
	resp, err := g.next.RoundTrip(req.WithContext(ctx))
	timer.Stop()
	if err != nil {
		cancel(nil)
		if h, ok := errors.AsType[tls.RecordHeaderError](err); ok && string(h.RecordHeader[:]) == "HTTP/" {
			return nil, errPlainHTTP
		}
		return nil, networkError{err}
	}
	resp.Body = &watchedBody{body: resp.Body, stall: g.stall, timer: timer, cancel: cancel}
	return resp, nil
}

// A watchedBody runs its timer only during a read, so a slow disk is no stall.
type watchedBody struct {
	body   io.ReadCloser
	stall  time.Duration
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.stall)
	n, err := b.body.Read(p)
	b.timer.Stop()
	if err != nil && err != io.EOF {
		err = networkError{err}
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
