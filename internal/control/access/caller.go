package access

import (
	"time"

	"github.com/berth/berth/internal/model"
)

// A Caller is who makes a call, with the roles that they had when it began.
type Caller struct {
	// Name is the principal's.
	Name string
	// Credential is the id of what was presented. It is empty for a caller that the
	// server itself vouches for.
	Credential string
	ExpiresAt  time.Time
	Roles      model.Roles
}

// Local returns whoever can open the server's Unix socket.
func Local() Caller {
	return Caller{Name: "local", Roles: model.Roles{model.Platform: model.RoleAdmin}}
}

// Platform reports whether the caller is an admin of the whole platform.
func (c Caller) Platform() bool { return c.Allows(model.RoleAdmin, model.Platform) }

// Allows reports whether the caller has at least this role in the namespace.
func (c Caller) Allows(role model.Role, namespace string) bool {
	return c.Roles.Allow(role, namespace)
}

// Home is the namespace of a call that names none: the only one in which the caller
// has a role, or else the default one.
func (c Caller) Home() string {
	if len(c.Roles) == 1 && !c.Platform() {
		for namespace := range c.Roles {
			return namespace
		}
	}
	return model.DefaultNamespace
}
