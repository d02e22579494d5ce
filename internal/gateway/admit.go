package gateway

import (
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/audit"
	"github.com/berth/berth/internal/model"
)

// tokenHeader carries a token when the task wants Authorization for itself.
const tokenHeader = "X-Berth-Token"

var (
	errNoToken = errors.New("this endpoint is private: send a token from `berth token create --role viewer` as a bearer, as the password or in " + tokenHeader)
	errInvalid = errors.New("the token is unknown, removed or expired; `berth token create --role viewer` makes another")
	errNoRole  = errors.New("the token has no role in this endpoint's namespace")
)

// takeToken removes all that looks like a token of Berth's from a request to any
// endpoint, since a task could use it, or mend one that was mistyped. It returns
// the one that counts, or "".
func takeToken(h http.Header) string {
	token := h.Get(tokenHeader)
	delete(h, tokenHeader)
	foreign := slices.DeleteFunc(h["Authorization"], func(value string) bool {
		found := tokenIn(value)
		if token == "" {
			token = found
		}
		return found != ""
	})
	if len(foreign) == 0 {
		delete(h, "Authorization")
	} else {
		h["Authorization"] = foreign
	}
	return token
}

// tokenIn finds a token behind any scheme or none, and in either half of Basic.
func tokenIn(authorization string) string {
	words := strings.Fields(authorization)
	if len(words) == 2 && strings.EqualFold(words[0], "Basic") {
		if pair, err := base64.StdEncoding.DecodeString(words[1]); err == nil {
			user, password, _ := strings.Cut(string(pair), ":")
			words = []string{strings.TrimSpace(password), user}
		}
	}
	if i := slices.IndexFunc(words, looksLikeToken); i >= 0 {
		return words[i]
	}
	return ""
}

func looksLikeToken(word string) bool {
	rest, ours := strings.CutPrefix(word, access.Prefix)
	return ours && strings.Contains(rest, "_")
}

// admit checks the caller of a private endpoint. The audit trail does not get its name, which is secret.
func (g *gateway) admit(r *http.Request, bearer, namespace string) (caller access.Caller, err error) {
	if bearer == "" {
		err = model.Refuse(access.ErrUnauthenticated, errors.New("no token"))
	} else if caller, err = g.Access.Authenticate(r.Context(), bearer); err == nil {
		err = caller.Need(model.RoleViewer, namespace)
	}
	answer := errInvalid
	switch {
	case bearer == "":
		answer = errNoToken
	case errors.Is(err, model.ErrDenied):
		answer = errNoRole
	case !errors.Is(err, access.ErrUnauthenticated):
		return caller, err
	}
	g.Audit.Refuse(audit.Record(caller, r.RemoteAddr, "OpenEndpoint", namespace), err)
	return caller, answer
}
