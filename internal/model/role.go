package model

import "slices"

// A Role is what a principal may do. Each includes those before it.
type Role string

// The roles.
const (
	RoleViewer Role = "viewer"
	RoleEditor Role = "editor"
	RoleAdmin  Role = "admin"
)

// Platform stands in place of a namespace for all of them and what they share. Its
// only role is RoleAdmin.
const Platform = ""

// rank is negative for what is not a role.
func (r Role) rank() int { return slices.Index([]Role{RoleViewer, RoleEditor, RoleAdmin}, r) }

// Valid reports whether r is one of the roles.
func (r Role) Valid() bool { return r.rank() >= 0 }

// Roles are a principal's role bindings, by namespace. They are replaced, never changed.
type Roles map[string]Role

// Allow reports whether they hold at least this role in the namespace.
func (r Roles) Allow(role Role, namespace string) bool {
	return role.Valid() && (r[Platform] == RoleAdmin || namespace != Platform && r[namespace].rank() >= role.rank())
}
