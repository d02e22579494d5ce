// Package remote carries the link over one TLS connection, which the node dials.
//
// The node speaks first, with a greeting. After a welcome the connection carries
// yamux, on which either side opens one stream for each call. A stream holds
// frames: JSON messages, raw data, and an end that may bring an error. Servers and
// nodes of different releases meet here, so names and fields may only be added.
package remote

import (
	"errors"
	"syscall"
	"time"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// Protocol is the link's name in TLS's application protocol negotiation.
const Protocol = "berth-link/1"

const (
	// Each side pings the other, and hangs up if no answer comes in time.
	pingInterval = 5 * time.Second
	pingTimeout  = 10 * time.Second
	// greetingTimeout bounds all that comes before the welcome.
	greetingTimeout = 15 * time.Second
	// window is how much of a stream may be under way or unread.
	window = 1 << 20
)

// A greeting has one of its fields.
type greeting struct {
	Join *link.JoinRequest `json:"join,omitempty"`
	Node *model.Node       `json:"node,omitempty"`
}

type welcome struct {
	// Certificate answers a join.
	Certificate []byte `json:"certificate,omitempty"`
	// Addresses are where the cluster's servers listen now.
	Addresses []string `json:"addresses,omitempty"`
}

// A failure is an error as it crosses the link.
type failure struct {
	Kinds   []string `json:"kinds,omitempty"`
	Message string   `json:"message"`
}

func errorKinds() map[string]error {
	return map[string]error{
		"not-found": model.ErrNotFound, "invalid": model.ErrInvalid, "conflict": model.ErrConflict, "unavailable": model.ErrUnavailable,
		"log-gone": model.ErrLogGone, "stale": link.ErrStale, "revoked": link.ErrRevoked, "broken": link.ErrBroken,
		"refused": syscall.ECONNREFUSED, "disk-full": model.ErrDiskFull,
	}
}

func newFailure(err error) *failure {
	f := &failure{Message: err.Error()}
	for name, kind := range errorKinds() {
		if errors.Is(err, kind) {
			f.Kinds = append(f.Kinds, name)
		}
	}
	return f
}

func (f *failure) Error() string { return f.Message }

func (f *failure) Unwrap() (kinds []error) {
	for _, name := range f.Kinds {
		if kind, known := errorKinds()[name]; known {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// errBroken is every failure of the connection or its framing. Their details help nobody.
var errBroken = model.Refuse(model.ErrUnavailable, link.ErrBroken)
