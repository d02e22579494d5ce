package model

import (
	"fmt"
	"slices"
)

// Grants are what a namespace's work may take from the nodes themselves. Work that
// a platform admin submits needs none.
type Grants struct {
	HostPaths []PathGrant `json:"hostPaths,omitempty"`
	HostPorts []PortGrant `json:"hostPorts,omitempty"`
}

// A PathGrant lets exactly one path be mounted. What lies below it is not granted,
// since a task could have put a link to anywhere there.
type PathGrant struct {
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// A PortGrant lets the ports from First to Last be published.
type PortGrant struct {
	First uint16 `json:"first"`
	Last  uint16 `json:"last"`
}

// CheckGrants explains, as an ErrDenied, what a plan takes that the namespace has no grant for.
func (n Namespace) CheckGrants(plan *Plan) error {
	for _, m := range plan.Mounts {
		covers := func(g PathGrant) bool { return g.Path == m.Source && (m.ReadOnly || !g.ReadOnly) }
		switch {
		case m.Kind != MountHost || slices.ContainsFunc(n.Grants.HostPaths, covers):
		case slices.Contains(n.Grants.HostPaths, PathGrant{m.Source, true}):
			return Refuse(ErrDenied, fmt.Errorf("namespace %s may only read the host path %q; add :ro to the mount", n.Name, m.Source))
		default:
			return Refuse(ErrDenied, fmt.Errorf("namespace %s has no grant for the host path %q; send the files with --copy, "+
				"or have a platform admin run `berth namespace set %[1]s --allow-mount PATH`", n.Name, m.Source))
		}
	}
	for _, port := range plan.HostPorts() {
		if !slices.ContainsFunc(n.Grants.HostPorts, func(g PortGrant) bool { return g.First <= port && port <= g.Last }) {
			return Refuse(ErrDenied, fmt.Errorf("namespace %s has no grant for host port %d; use --expose, "+
				"or have a platform admin run `berth namespace set %[1]s --allow-publish %[2]d`", n.Name, port))
		}
	}
	return nil
}
