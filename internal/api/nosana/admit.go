package nosana

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/audit"
	"github.com/berth/berth/internal/model"
)

// maxStampAge bounds the age of a signed header's time.
const maxStampAge = 300 * time.Second

var errUnknownJob = errors.New("unknown job")

// A claim is a caller's wish to act on a job, which it names by its whole id.
type claim struct {
	header, job string
	role        model.Role
	// from is the caller's address, and action the route, for the audit trail.
	from, action string
	// patient lets a signed header's time be as old as the job's time limit.
	patient bool
}

// admit checks a claim, and tells nothing of the job to a caller without a role in its
// namespace. The context that it returns also ends when the caller's right does, and
// done must be told how the call went.
func (a *api) admit(ctx context.Context, c claim) (_ context.Context, done func(error), err error) {
	caller, err := a.identify(ctx, c)
	record := audit.Record(caller, c.from, "nosana "+c.action, model.Platform)
	if err != nil {
		a.Audit.Refuse(record, err)
		return nil, nil, err
	}
	unknown := model.Refuse(model.ErrNotFound, model.Refuse(errUnknownJob, errors.New("there is no such job; give a whole id from `berth job ls`")))
	job, err := a.Jobs.Find(ctx, c.job)
	switch {
	case errors.Is(err, model.ErrNotFound), errors.Is(err, model.ErrInvalid), err == nil && job.ID != c.job:
		return nil, nil, unknown
	case err != nil:
		return nil, nil, err
	}
	record.Namespace, record.Subject = job.Namespace, job.ID
	if err := caller.Need(c.role, job.Namespace); err != nil {
		if a.Audit.Refuse(record, err); !caller.Allows(model.RoleViewer, job.Namespace) {
			err = unknown
		}
		return nil, nil, err
	}
	ctx, entry := a.Audit.Begin(ctx, record, c.role != model.RoleViewer)
	ctx, release := a.Access.While(ctx, caller, c.role, job.Namespace)
	return ctx, func(err error) {
		entry.End(err)
		release()
	}, nil
}

// identify returns the holder of a token, or an editor for a registered key.
func (a *api) identify(ctx context.Context, c claim) (access.Caller, error) {
	header := strings.TrimSpace(c.header)
	if !strings.Contains(header, ":") {
		if scheme, bearer, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
			header = strings.TrimSpace(bearer)
		}
		if header == "" {
			return access.Caller{}, model.Refuse(access.ErrUnauthenticated, errors.New("send a token from `berth token create`"))
		}
		return a.Access.Authenticate(ctx, header)
	}
	if err := a.checkSigned(ctx, c); err != nil {
		return access.Caller{}, model.Refuse(access.ErrUnauthenticated, err)
	}
	return access.Caller{Name: "(nosana-owner-key)", Roles: model.Roles{model.DefaultNamespace: model.RoleEditor}}, nil
}

func (a *api) checkSigned(ctx context.Context, c claim) error {
	h, err := verify(c.header, a.owners)
	switch now := a.Jobs.Now(); {
	case err != nil:
		return err
	case h.job == "" && !a.AnyMessage:
		return errors.New(`sign "job=ID expires=UNIX_MS", or start the server with --nosana-any-message`)
	case h.job != "" && h.job != c.job:
		return errors.New("the message names another job")
	case h.job != "" && !now.Before(h.expires):
		return errors.New("the message has expired; its expiry is in Unix milliseconds")
	case h.stamp.IsZero() || now.Sub(h.stamp) < maxStampAge:
		return nil
	case c.patient:
		if plan, err := a.Nodes.Plan(ctx, c.job); err == nil && now.Sub(h.stamp) < plan.Timeout {
			return nil
		}
	}
	return errors.New("the header's time is too old; make a new header")
}
