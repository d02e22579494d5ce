package nosana

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/model"
)

// maxStampAge bounds the age of a signed header's time.
const maxStampAge = 300 * time.Second

var (
	errForbidden  = errors.New("forbidden")
	errUnknownJob = errors.New("unknown job")
)

// A claim is a caller's wish to act on a job, which it names by its whole id.
type claim struct {
	header, job string
	role        model.Role
	// patient lets a signed header's time be as old as the job's time limit.
	patient bool
}

// admit checks a claim, and tells a stranger nothing of the job. The context that
// it returns also ends when the caller's token does.
func (a *api) admit(ctx context.Context, c claim) (context.Context, context.CancelFunc, error) {
	token, err := a.identify(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	job, err := a.Jobs.Find(ctx, c.job)
	switch {
	case errors.Is(err, model.ErrNotFound), errors.Is(err, model.ErrInvalid), err == nil && job.ID != c.job:
		unknown := model.Refuse(errUnknownJob, errors.New("there is no such job; give a whole id from `berth job ls`"))
		return nil, nil, model.Refuse(model.ErrNotFound, unknown)
	case err != nil:
		return nil, nil, err
	case !token.Allows(c.role, job.Namespace):
		return nil, nil, model.Refuse(errForbidden, fmt.Errorf("this needs the role %s in the job's namespace; see `berth token create --help`", c.role))
	case token.ID == "":
		return ctx, func() {}, nil
	}
	ctx, done := a.Access.While(ctx, token)
	return ctx, done, nil
}

// identify returns the caller's token. A registered key counts as one without an id.
func (a *api) identify(ctx context.Context, c claim) (model.Token, error) {
	header := strings.TrimSpace(c.header)
	if !strings.Contains(header, ":") {
		if scheme, bearer, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
			header = strings.TrimSpace(bearer)
		}
		if header == "" {
			return model.Token{}, model.Refuse(access.ErrUnauthenticated, errors.New("send a token from `berth token create`"))
		}
		return a.Access.Authenticate(ctx, header)
	}
	if err := a.checkSigned(ctx, c); err != nil {
		return model.Token{}, model.Refuse(access.ErrUnauthenticated, err)
	}
	return model.Token{Role: model.RoleEditor, Namespace: model.DefaultNamespace}, nil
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
