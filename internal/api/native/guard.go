package native

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/model"
)

// A guard lets through what the rules allow, before any of a request's body is read.
type guard struct {
	access   *access.Service
	identify func(*http.Request) (access.Caller, error)
	rules    map[string]rule
	errors   *connect.ErrorWriter
	next     http.Handler
}

func newGuard(c Config, identify func(*http.Request) (access.Caller, error)) *guard {
	return &guard{access: c.Access, identify: identify, rules: rules(), errors: connect.NewErrorWriter(), next: newHandler(c)}
}

// Handler serves the protocol to callers that present a credential. It must be behind TLS.
func Handler(c Config) http.Handler {
	return newGuard(c, func(r *http.Request) (access.Caller, error) {
		scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") {
			return access.Caller{}, model.Refuse(access.ErrUnauthenticated, errors.New("send a token from `berth token create` as a bearer"))
		}
		t, err := c.Access.Authenticate(r.Context(), strings.TrimSpace(bearer))
		return access.Caller{Name: cmp.Or(t.Name, t.ID), Credential: t.ID, ExpiresAt: t.ExpiresAt, Roles: model.Roles{t.Namespace: t.Role}}, err
	})
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	caller, err := g.identify(r)
	c := &call{caller: caller, namespace: cmp.Or(r.Header.Get(namespaceHeader), caller.Home()), named: r.Header.Get(namespaceHeader) != ""}
	if err == nil {
		err = g.permit(c, g.rules[r.URL.Path])
	}
	if err != nil {
		_ = g.errors.Write(w, r, withCode(r.Context(), err)) // the caller has gone
		return
	}
	g.next.ServeHTTP(w, r.WithContext(withCall(r.Context(), c)))
}

func (g *guard) permit(c *call, r rule) error {
	if err := model.CheckName("namespace", c.namespace); err != nil {
		return err
	}
	role := map[audience]model.Role{viewers: model.RoleViewer, editors: model.RoleEditor, admins: model.RoleAdmin}[r.audience]
	switch {
	case r.audience == anyone, r.audience == platform && c.caller.Platform(), c.caller.Allows(role, c.namespace):
		return nil
	case r.audience == 0:
		return connect.NewError(connect.CodeUnimplemented, errors.New("this server has no such method"))
	case r.audience == platform:
		return model.Refuse(model.ErrDenied, errors.New("only a platform admin may do that"))
	}
	return model.Refuse(model.ErrDenied, fmt.Errorf("that needs the role %s in namespace %s", role, c.namespace))
}
