package gateway_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/control/endpoints"
)

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func TestOnlyAValidTokenOpensAPrivateEndpointAndNoTokenReachesATask(t *testing.T) {
	const auth, own = "Authorization", "X-Berth-Token"
	r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.WriteString(w, strings.Join(slices.Concat(request.Header[auth], request.Header[own]), "|"))
	})
	for name, c := range map[string]struct {
		headers []string
		// private is the status code if the endpoint is that, and passed what a task sees.
		private int
		passed  string
	}{
		"none":                {nil, 401, ""},
		"bearer":              {[]string{auth, "Bearer " + viewerToken}, 200, ""},
		"sloppy bearer":       {[]string{auth, "bearer   " + viewerToken}, 200, ""},
		"no scheme":           {[]string{auth, viewerToken}, 200, ""},
		"password":            {[]string{auth, basic("me", viewerToken)}, 200, ""},
		"user name":           {[]string{auth, basic(viewerToken, "")}, 200, ""},
		"own header":          {[]string{own, viewerToken, auth, "Bearer sk-task"}, 200, "Bearer sk-task"},
		"second of two":       {[]string{auth, "Bearer sk-task", auth, "Bearer " + viewerToken}, 200, "Bearer sk-task"},
		"valid beside stale":  {[]string{own, viewerToken, auth, "Bearer " + removedToken}, 200, ""},
		"removed":             {[]string{auth, "Bearer " + removedToken}, 401, ""},
		"mistyped":            {[]string{auth, basic("", viewerToken+"'")}, 401, ""},
		"other namespace":     {[]string{auth, "Bearer " + strangerToken}, 403, ""},
		"the task's key":      {[]string{auth, "Bearer sk-task"}, 401, "Bearer sk-task"},
		"the task's password": {[]string{auth, basic("berth", "pw")}, 401, basic("berth", "pw")},
		"not base64":          {[]string{auth, "Basic !"}, 401, "Basic !"},
	} {
		r.change(func(s *endpoints.Status) { s.Private = false })
		if got := r.get(site, c.headers...); got.code != http.StatusOK || got.complete != c.passed {
			t.Errorf("%s: a public endpoint gave %d and saw %q, want 200 and %q", name, got.code, got.complete, c.passed)
		}
		r.change(func(s *endpoints.Status) { s.Private = true })
		if got := r.get(site, c.headers...); got.code != c.private || got.code == http.StatusOK && got.complete != c.passed {
			t.Errorf("%s: a private endpoint gave %d %q, want %d and, if open, %q", name, got.code, got.complete, c.private, c.passed)
		}
	}
}

func TestPrivateEndpointTellsAStrangerNothingOfItsState(t *testing.T) {
	r := newRig(t, hello)
	r.change(func(s *endpoints.Status) { s.Private = true })
	serving := r.get(site)
	if !slices.Contains(serving.header.Values("WWW-Authenticate"), `Basic realm="Berth"`) {
		t.Errorf("a browser is not asked for a password: %v", serving.header)
	}
	r.change(func(s *endpoints.Status) { s.State, s.Reason = endpoints.Ended, "it has ended" })
	if ended := r.get(site); ended.code != serving.code || ended.complete != serving.complete {
		t.Errorf("got %d %q while it served, and %d %q afterwards", serving.code, serving.complete, ended.code, ended.complete)
	}
	if got := r.get(site, "X-Berth-Token", viewerToken); got.code != http.StatusGone || r.dials.Load() != 0 {
		t.Errorf("with a token got %d after %d dials, want 410 after none", got.code, r.dials.Load())
	}
}

func TestTokenThatCannotBeCheckedOpensNothing(t *testing.T) {
	r := newRig(t, hello)
	r.change(func(s *endpoints.Status) { s.Private = true })
	got, log := r.get(site, "X-Berth-Token", unreadToken), r.takeLog()
	if got.code != http.StatusInternalServerError || strings.Contains(got.complete, "disk") {
		t.Errorf("got %d %q, want a 500 without the cause", got.code, got.complete)
	}
	if !strings.Contains(log, "the disk is gone") || strings.Contains(log, unreadToken) {
		t.Errorf("the log should have the cause and not the token:\n%s", log)
	}
}
