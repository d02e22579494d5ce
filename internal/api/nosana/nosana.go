// Package nosana serves the API of a Nosana node: its routes, its event stream and
// its WebSocket. It only translates. Whatever concerns a job needs a Berth token
// with a role in the job's namespace, or a header signed by a registered key.
package nosana

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/audit"
	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/control/nodes"
)

const (
	maxHeaders = 64 << 10
	// greetingTimeout is how long a caller has to say who it is.
	greetingTimeout = 15 * time.Second
	// transferTimeout bounds the reading of a request, and each write to a caller.
	transferTimeout = 2 * time.Minute
	// keepAlive is the pause between signs of life on a stream, for proxies' sake.
	keepAlive = 15 * time.Second
	// shutdownTimeout is how long callers that do not read hold up a stop.
	shutdownTimeout = 2 * time.Second
)

// Config is what the API is served from.
type Config struct {
	Jobs   *jobs.Service
	Nodes  *nodes.Registry
	Access *access.Service
	Audit  *audit.Trail
	// Address is the node's public key, in base58.
	Address string
	Version string
	// OwnerKeys are the base58 keys whose signed headers are accepted. With
	// AnyMessage, what they have signed need not name a job and an expiry.
	OwnerKeys  []string
	AnyMessage bool
	Log        *slog.Logger
}

type api struct {
	Config
	owners  []ed25519.PublicKey
	started time.Time
	routes  *http.ServeMux
	// aborted ends when callers have had their time to leave a server that stops.
	aborted context.Context
	// sockets counts the connections that the HTTP server no longer knows of.
	sockets sync.WaitGroup
}

// Serve returns nil once the context has ended.
func Serve(ctx context.Context, listener net.Listener, c Config) error {
	aborted, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	a := &api{Config: c, started: time.Now(), aborted: aborted}
	a.routes = a.newRoutes()
	for _, text := range c.OwnerKeys {
		key, err := parseKey(text)
		if err != nil {
			return err
		}
		a.owners = append(a.owners, key)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	server := &http.Server{
		Handler:           a,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		MaxHeaderBytes:    maxHeaders,
		ReadHeaderTimeout: greetingTimeout,
		ReadTimeout:       transferTimeout,
		IdleTimeout:       transferTimeout,
		// Any stranger can cause these lines. ServeHTTP logs panics itself.
		ErrorLog: slog.NewLogLogger(c.Log.Handler(), slog.LevelDebug),
	}
	var (
		serving sync.WaitGroup
		failure error
	)
	serving.Go(func() {
		if err := server.Serve(listener); ctx.Err() == nil {
			failure = err
			stop()
		}
	})
	<-ctx.Done()
	defer time.AfterFunc(shutdownTimeout, abort).Stop()
	if server.Shutdown(aborted) != nil {
		_ = server.Close() // it can only fail to close the listener again
	}
	serving.Wait()
	a.sockets.Wait()
	return failure
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer a.logPanic()
	// Any page may call, as on Nosana. No credential is one that a browser adds by itself.
	w.Header().Set("Access-Control-Allow-Origin", "*")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		a.serveSocket(w, r)
	case r.Method == http.MethodOptions:
		w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
		w.Header().Set("Access-Control-Allow-Headers", "Authorization, *")
		w.WriteHeader(http.StatusNoContent)
	default:
		a.routes.ServeHTTP(w, r)
	}
}
