package nosana

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/model"
)

const (
	typeJSON   = "application/json"
	typeText   = "text/plain; charset=utf-8"
	typeEvents = "text/event-stream"
)

// A reply sends each write at once, and gives up on a caller that has stopped reading.
type reply struct {
	http.ResponseWriter
	// failure is one that the route has answered by itself.
	failure error
	begun   bool
}

func (r *reply) Write(data []byte) (int, error) {
	r.begun = true
	control := http.NewResponseController(r.ResponseWriter)
	if err := control.SetWriteDeadline(time.Now().Add(transferTimeout)); err != nil {
		return 0, err
	}
	n, err := r.ResponseWriter.Write(data)
	if err != nil {
		return n, err
	}
	return n, errors.Join(control.Flush(), control.SetWriteDeadline(time.Time{}))
}

func (r *reply) as(contentType string) io.Writer {
	r.Header().Set("Content-Type", contentType)
	return r
}

func (r *reply) text(status int, text string) error {
	w := r.as(typeText)
	r.WriteHeader(status)
	_, err := io.WriteString(w, text)
	return err
}

func writeJSON[T any](r *reply, status int, body T) error {
	w := r.as(typeJSON)
	r.WriteHeader(status)
	return json.NewEncoder(w).Encode(body)
}

// handle answers a route's error in plain text.
func (a *api) handle(route func(*reply, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		out := &reply{ResponseWriter: w}
		err := route(out, r)
		switch {
		case err == nil:
			return
		case out.begun:
			// Only a broken connection tells the caller that it has a part.
			panic(http.ErrAbortHandler)
		}
		status, text := a.explain(r.Context(), err)
		if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		_ = out.text(status, text) // there is nobody left to tell
	}
}

// explain gives an error its status and the words that a caller may see.
func (a *api) explain(ctx context.Context, err error) (status int, text string) {
	switch {
	case errors.Is(err, access.ErrUnauthenticated):
		return http.StatusUnauthorized, "Unauthorized Request: " + err.Error()
	case errors.Is(err, model.ErrDenied):
		return http.StatusForbidden, err.Error()
	case errors.Is(err, model.ErrNotFound), errors.Is(err, model.ErrInvalid), errors.Is(err, model.ErrConflict):
		return http.StatusBadRequest, err.Error()
	case errors.Is(err, model.ErrUnavailable), errors.Is(err, model.ErrDiskFull):
		return http.StatusServiceUnavailable, err.Error()
	case ctx.Err() != nil: // if the caller is still there to read this
		return http.StatusServiceUnavailable, "the server is stopping"
	}
	a.Log.Error("node API", "error", err)
	return http.StatusInternalServerError, "the server has failed; its log says why"
}

// logPanic must be deferred.
func (a *api) logPanic() {
	cause := recover()
	if cause == nil {
		return
	}
	if err, _ := cause.(error); !errors.Is(err, http.ErrAbortHandler) {
		a.Log.Error("node API", "panic", cause, "stack", string(debug.Stack()))
	}
	panic(http.ErrAbortHandler)
}

// causeOf replaces an error that the context's end may have caused with the
// reason for that end, such as a token's removal.
func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
