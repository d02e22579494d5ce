package gateway

import (
	"errors"
	"net/http"
	"strings"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/endpoints"
	"github.com/berth/berth/internal/model"
)

// tokenHeader carries a token when the task wants Authorization for itself.
const tokenHeader = "X-Berth-Token"

var (
	errNoToken = errors.New("this endpoint is private: send a valid token from `berth token create --role viewer` as a bearer, as the password or in " + tokenHeader)
	errNoRole  = errors.New("the token has no role in this endpoint's namespace")
)

// admit checks the caller of a private endpoint. It takes Berth's tokens out of a
// request to any endpoint, since a task could use them.
func (g *gateway) admit(r *http.Request, status endpoints.Status) error {
	verdict := errNoToken
	consider := func(credential string) (ours bool, err error) {
		if credential == "" {
			return false, nil
		}
		token, err := g.Access.Authenticate(r.Context(), credential)
		switch {
		case errors.Is(err, access.ErrUnauthenticated):
			return false, nil
		case err != nil:
			return false, err
		case token.Allows(model.RoleViewer, status.Namespace):
			verdict = nil
		case verdict != nil:
			verdict = errNoRole
		}
		return true, nil
	}
	if _, err := consider(r.Header.Get(tokenHeader)); err != nil {
		return err
	}
	ours, err := consider(authorization(r))
	if err != nil {
		return err
	}
	if r.Header.Del(tokenHeader); ours {
		r.Header.Del("Authorization")
	}
	if !status.Private {
		return nil
	}
	return verdict
}

// authorization returns a request's bearer token or its password.
func authorization(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	_, password, _ := r.BasicAuth()
	return password
}
