package gateway

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/control/endpoints"
)

// A state is why the gateway answers in the task's place.
type state string

const (
	queued      = state(endpoints.Queued)
	starting    = state(endpoints.Starting)
	unhealthy   = state(endpoints.Unhealthy)
	ended       = state(endpoints.Ended)
	unreachable = state(endpoints.Unreachable)

	unknown         state = "unknown"
	unauthenticated state = "unauthenticated"
	forbidden       state = "forbidden"
	broken          state = "broken"
	internal        state = "internal"
)

const retrySeconds = 5

func (s state) code() int {
	switch s {
	case queued, starting:
		return http.StatusServiceUnavailable
	case unhealthy, unreachable, broken:
		return http.StatusBadGateway
	case ended:
		return http.StatusGone
	case unknown:
		return http.StatusNotFound
	case unauthenticated:
		return http.StatusUnauthorized
	case forbidden:
		return http.StatusForbidden
	default:
		return http.StatusInternalServerError
	}
}

type refusal struct {
	State             state  `json:"state"`
	Message           string `json:"message"`
	RetryAfterSeconds int    `json:"retry_after_seconds,omitempty"`
}

// refuse answers as JSON, a page or text. The message may hold a user's words.
func refuse(w http.ResponseWriter, r *http.Request, s state, message string) {
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		// The server reads what is left of a body, and would wait for it for ever.
		w.Header().Set("Connection", "close")
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(headerTimeout))
	}
	h, answer := w.Header(), refusal{State: s, Message: message}
	h.Set("X-Berth-State", string(s))
	h.Set("Cache-Control", "no-store") // 404 and 410 are kept otherwise
	h.Set("X-Content-Type-Options", "nosniff")
	switch s {
	case queued, starting:
		h.Set("X-Frp-Service-State", "loading") // what Nosana's clients poll for
		fallthrough
	case unhealthy:
		answer.RetryAfterSeconds = retrySeconds
		h.Set("Retry-After", strconv.Itoa(retrySeconds))
	case unauthenticated:
		h["Www-Authenticate"] = []string{`Basic realm="Berth"`, `Bearer realm="Berth"`}
	}

	body := fmt.Sprintf("%s: %s\n", s, message)
	switch accept := strings.ToLower(strings.Join(r.Header.Values("Accept"), ",")); {
	case strings.Contains(accept, "application/json"):
		text, _ := json.Marshal(answer) // strings and a number cannot fail
		body = string(text) + "\n"
		h.Set("Content-Type", "application/json")
	case strings.Contains(accept, "text/html"):
		body = page(answer)
		h.Set("Content-Type", "text/html; charset=utf-8")
		h.Set("Content-Security-Policy", "default-src 'none'")
	default:
		h.Set("Content-Type", "text/plain; charset=utf-8")
	}
	w.WriteHeader(s.code())
	_, _ = w.Write([]byte(body))
}

// page reloads itself while there is hope.
func page(answer refusal) string {
	refresh := ""
	if answer.RetryAfterSeconds > 0 {
		refresh = fmt.Sprintf(`<meta http-equiv="refresh" content="%d">`, answer.RetryAfterSeconds)
	}
	return fmt.Sprintf("<!doctype html>\n<html lang=\"en\"><meta name=\"color-scheme\" content=\"light dark\">%s\n<title>Berth: %s</title>\n<h1>%[2]s</h1>\n<p>%s</p>\n",
		refresh, answer.State, html.EscapeString(answer.Message))
}
