package nosana

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

// A jobRoute is called once its caller has been admitted to the job with that id.
type jobRoute func(w *reply, r *http.Request, id string) error

func (a *api) newRoutes() *http.ServeMux {
	const viewer, editor = model.RoleViewer, model.RoleEditor
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", a.handle(func(w *reply, _ *http.Request) error { return writeJSON(w, http.StatusOK, a.Address) }))
	mux.Handle("GET /node/info", a.handle(a.nodeInfo))
	for _, route := range []struct {
		pattern string
		role    model.Role
		serve   jobRoute
	}{
		{infoPattern, viewer, a.streamInfo},
		{"GET /job/{id}/results", editor, a.results}, // reading them ends the job
		{"GET /job/{id}/job-definition", viewer, a.definition},
		{"POST /job/{id}/job-definition", editor, a.supply},
		{"GET /job/{id}/endpoints", viewer, a.endpoints},
		{"POST /job/{id}/stop", editor, a.stop},

		{"GET /job/{id}/ops", viewer, a.progress(func(o operations, _ *http.Request) progressByOp { return o.all() })},
		{"GET /job/{id}/ops/{op}", viewer, a.progress(func(o operations, r *http.Request) progressByOp { return o.one(r.PathValue("op")) })},
		{"GET /job/{id}/group/current", viewer, a.progress(func(o operations, _ *http.Request) progressByOp { return o.current() })},
		{"GET /job/{id}/group/{group}", viewer, a.progress(func(o operations, r *http.Request) progressByOp { return o.group(r.PathValue("group")) })},

		{"POST /job/{id}/group/{group}/stop", editor, a.order(model.VerbStop, "Group Operation Stopped")},
		{"POST /job/{id}/group/{group}/restart", editor, a.order(model.VerbRestart, "Group Operation restarted")},
		{"POST /job/{id}/group/{group}/move", editor, a.order(model.VerbMove, "Group Operation restarted")},
		{"POST /job/{id}/group/{group}/operation/{op}/stop", editor, a.order(model.VerbStop, "Operation Stopped")},
		{"POST /job/{id}/group/{group}/operation/{op}/restart", editor, a.order(model.VerbRestart, "Operation restarted")},
	} {
		mux.Handle(route.pattern, a.handle(a.guard(route.role, route.serve)))
	}
	return mux
}

// infoPattern is the one route that answers an unknown job with 404.
const infoPattern = "GET /job/{id}/info"

func (a *api) guard(role model.Role, serve jobRoute) func(*reply, *http.Request) error {
	return func(w *reply, r *http.Request) error {
		if r.Method == http.MethodHead { // it would take a result and throw it away
			w.Header().Set("Allow", http.MethodGet)
			return w.text(http.StatusMethodNotAllowed, "")
		}
		id := r.PathValue("id")
		ctx, done, err := a.admit(r.Context(), claim{
			header: r.Header.Get("Authorization"), job: id, role: role, from: r.RemoteAddr, action: r.Pattern, patient: true,
		})
		if errors.Is(err, errUnknownJob) && r.Pattern == infoPattern {
			return w.text(http.StatusNotFound, err.Error())
		}
		if err != nil {
			return err
		}
		defer func() { done(cmp.Or(err, w.failure)) }()
		err = causeOf(ctx, serve(w, r.WithContext(ctx), id))
		return err
	}
}

func (a *api) results(w *reply, r *http.Request, id string) error {
	return a.Jobs.CollectResult(r.Context(), id, w.as(typeJSON))
}

func (a *api) definition(w *reply, r *http.Request, id string) error {
	definition, err := a.Jobs.Definition(r.Context(), id)
	if err == nil {
		_, err = w.as(typeJSON).Write(definition)
	}
	return err
}

func (a *api) supply(w *reply, r *http.Request, id string) error {
	tooLarge := func() error {
		w.failure = model.ErrInvalid
		return w.text(http.StatusRequestEntityTooLarge, "a definition has at most "+model.FormatBytes(jobspec.MaxSize))
	}
	if r.ContentLength > jobspec.MaxSize {
		return tooLarge()
	}
	definition, err := io.ReadAll(http.MaxBytesReader(w.ResponseWriter, r.Body, jobspec.MaxSize))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return tooLarge()
	}
	if err != nil {
		return model.Refuse(model.ErrInvalid, fmt.Errorf("cannot read the definition: %w", err))
	}
	_, warnings, err := a.Jobs.Supply(r.Context(), id, definition)
	if err != nil {
		return err
	}
	return w.text(http.StatusOK, strings.Join(append([]string{"Job definition received"}, warnings...), "\n"))
}

func (a *api) endpoints(w *reply, r *http.Request, id string) error {
	v, err := a.Jobs.Get(r.Context(), id)
	if err != nil {
		return err
	}
	answer := struct {
		URLs   map[string]flow.EndpointState `json:"urls"`
		Status string                        `json:"status"`
	}{flow.EndpointStates(v.Plan, v.Tasks), model.HealthStarting.Status()}
	switch {
	case !v.Job.EndedAt.IsZero():
		return w.text(http.StatusBadRequest, "the job has ended, so it has no endpoints")
	case len(answer.URLs) == 0:
		return w.text(http.StatusBadRequest, "the job exposes no port")
	}
	for _, t := range v.Tasks {
		if slices.ContainsFunc(t.Endpoints, func(e model.Endpoint) bool { return serves(t, e) }) {
			answer.Status = model.HealthOnline.Status()
		}
	}
	return writeJSON(w, http.StatusOK, answer)
}

// serves counts a port without checks from the moment that its task runs.
func serves(t model.TaskState, e model.Endpoint) bool {
	return t.Phase == model.TaskRunning && (e.Health == model.HealthOnline || e.Health == model.HealthUnchecked)
}

func (a *api) stop(w *reply, r *http.Request, id string) error {
	if _, err := a.Jobs.Stop(r.Context(), id, model.WantStop); err != nil {
		return err
	}
	return w.text(http.StatusOK, "job stopped successfully")
}

func (a *api) progress(choose func(operations, *http.Request) progressByOp) jobRoute {
	return func(w *reply, r *http.Request, id string) error {
		v, err := a.Jobs.Get(r.Context(), id)
		if err != nil {
			return err
		}
		return writeJSON(w, http.StatusOK, choose(newOperations(v), r))
	}
}

// order answers every refusal with 500, as Nosana's clients expect.
func (a *api) order(verb model.Verb, done string) jobRoute {
	return func(w *reply, r *http.Request, id string) error {
		if _, err := a.Jobs.Order(r.Context(), id, verb, jobs.Target{Group: r.PathValue("group"), Task: r.PathValue("op")}); err != nil {
			w.failure = err
			_, text := a.explain(r.Context(), causeOf(r.Context(), err))
			return writeJSON(w, http.StatusInternalServerError, map[string]string{"error": text})
		}
		return writeJSON(w, http.StatusOK, map[string]string{"message": done})
	}
}
