package model

import "errors"

// Kinds of refusal, which each protocol turns into its own status codes.
var (
	ErrNotFound = errors.New("not found")
	// ErrInvalid is a request that is wrong whatever the cluster's state.
	ErrInvalid = errors.New("invalid")
	// ErrConflict is a request that the present state does not allow.
	ErrConflict = errors.New("conflict")
	// ErrDenied is a request that its caller has no right to make.
	ErrDenied = errors.New("denied")
	// ErrDiskFull turns new work away until there is room again.
	ErrDiskFull = errors.New("disk full")
	// ErrExpired is a revision from which no watch can resume.
	ErrExpired = errors.New("expired")
	// ErrUnavailable is worth a retry.
	ErrUnavailable = errors.New("unavailable")
)

// Refuse returns an error that matches kind and has only cause's text.
func Refuse(kind, cause error) error { return refusal{kind, cause} }

type refusal struct{ kind, cause error }

func (r refusal) Error() string   { return r.cause.Error() }
func (r refusal) Unwrap() []error { return []error{r.kind, r.cause} }
