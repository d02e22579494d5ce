package access_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
)

// A keeper is a service on a real store, with a clock that stands still.
type keeper struct {
	*access.Service
	t   *testing.T
	dir string
	now time.Time
}

func newKeeper(t *testing.T) *keeper {
	k := &keeper{t: t, dir: t.TempDir(), now: time.Now()}
	db, err := store.Open(t.Context(), filepath.Join(k.dir, "db"), filepath.Join(k.dir, "key"))
	k.must(err)
	books := ledger.New(db, time.Now, func(*ledger.State, time.Time, model.Changes) model.Changes { return model.Changes{} })
	var running sync.WaitGroup
	running.Go(func() { _ = books.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		k.must(db.Close())
	})
	k.Service = &access.Service{Ledger: books, Store: db, Now: func() time.Time { return k.now }}
	return k
}

func (k *keeper) must(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
}

func (k *keeper) create(r access.Request) (model.Token, string) {
	k.t.Helper()
	token, bearer, err := k.Create(k.t.Context(), r)
	k.must(err)
	return token, string(bearer)
}

func (k *keeper) accepts(bearer string) bool {
	k.t.Helper()
	_, err := k.Authenticate(k.t.Context(), bearer)
	if err != nil && !errors.Is(err, access.ErrUnauthenticated) {
		k.t.Errorf("Authenticate(%q): %v", bearer, err)
	}
	return err == nil
}

func TestOnlyTheWholeTokenIsAcceptedAndItIsNotStored(t *testing.T) {
	k := newKeeper(t)
	token, bearer := k.create(access.Request{Role: model.RoleViewer})
	other, _ := k.create(access.Request{Role: model.RoleAdmin})
	if !k.accepts(bearer) {
		t.Error("a new token is refused")
	}
	secret := bearer[strings.LastIndex(bearer, "_")+1:]
	for _, wrong := range []string{
		"", access.Prefix, access.Prefix + token.ID, access.Prefix + token.ID + "_", bearer[:len(bearer)-1], bearer + "A",
		strings.ToLower(bearer), bearer[len(access.Prefix):], access.Prefix + other.ID + "_" + secret, access.Prefix + "%\x00\xff_" + secret,
	} {
		if k.accepts(wrong) {
			t.Errorf("%q is accepted", wrong)
		}
	}
	files, err := filepath.Glob(filepath.Join(k.dir, "db*"))
	k.must(err)
	for _, file := range files {
		if data, err := os.ReadFile(file); err != nil || strings.Contains(string(data), secret) {
			t.Errorf("%s has the secret, or cannot be read: %v", file, err)
		}
	}
}

func TestRolesIncludeLesserOnesInTheirNamespace(t *testing.T) {
	k := newKeeper(t)
	for request, want := range map[access.Request]string{
		{Role: model.RoleViewer}:                    "default/viewer",
		{Role: model.RoleEditor}:                    "default/viewer default/editor",
		{Role: model.RoleEditor, Namespace: "team"}: "team/viewer team/editor",
		{Role: model.RoleAdmin, Namespace: "team"}:  "team/viewer team/editor team/admin",
		{Role: model.RoleAdmin}:                     "default/viewer default/editor default/admin team/viewer team/editor team/admin",
	} {
		_, bearer := k.create(request)
		token, err := k.Authenticate(t.Context(), bearer)
		k.must(err)
		var allowed []string
		for _, namespace := range []string{"default", "team"} {
			for _, role := range []model.Role{model.RoleViewer, model.RoleEditor, model.RoleAdmin} {
				if token.Allows(role, namespace) {
					allowed = append(allowed, namespace+"/"+string(role))
				}
			}
		}
		if got := strings.Join(allowed, " "); got != want {
			t.Errorf("%+v allows %q, want %q", request, got, want)
		}
	}
}

func TestBadRequestMakesNoToken(t *testing.T) {
	k := newKeeper(t)
	for _, r := range []access.Request{
		{}, {Role: "root"}, {Role: model.RoleAdmin, Namespace: "Team"}, {Role: model.RoleAdmin, Namespace: "a\n"},
		{Role: model.RoleViewer, Lifetime: -1}, {Role: model.RoleViewer, Name: strings.Repeat("n", 101)},
	} {
		if _, _, err := k.Create(t.Context(), r); !errors.Is(err, model.ErrInvalid) {
			t.Errorf("Create(%+v) = %v, want a refusal", r, err)
		}
	}
	if tokens, err := k.List(t.Context()); err != nil || len(tokens) > 0 {
		t.Errorf("List = %v, %v", tokens, err)
	}
}

func TestExpiryEndsATokenAndItsCalls(t *testing.T) {
	k := newKeeper(t)
	token, bearer := k.create(access.Request{Role: model.RoleViewer, Lifetime: time.Hour})
	if k.now = k.now.Add(time.Hour - time.Millisecond); !k.accepts(bearer) {
		t.Error("refused before its expiry")
	}
	call, done := k.While(t.Context(), token)
	defer done()
	if <-call.Done(); !errors.Is(context.Cause(call), access.ErrUnauthenticated) {
		t.Errorf("the call ended with %v", context.Cause(call))
	}
	if k.now = k.now.Add(time.Millisecond); k.accepts(bearer) {
		t.Error("accepted at its expiry")
	}
}

func TestRemovalEndsATokenAndItsCallsWhileItIsInUse(t *testing.T) {
	k := newKeeper(t)
	_, kept := k.create(access.Request{Role: model.RoleViewer})
	for i := range 30 {
		token, bearer := k.create(access.Request{Role: model.RoleViewer})
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				k.accepts(bearer)
				call, done := k.While(t.Context(), token)
				defer done()
				<-call.Done()
			})
		}
		id, err := k.Remove(t.Context(), []string{bearer, token.ID, token.ID[:7]}[i%3])
		if err != nil || id != token.ID || k.accepts(bearer) {
			t.Fatalf("Remove = %q, %v, or the token still works", id, err)
		}
		callers.Wait()
	}
	for _, name := range []string{"", access.Prefix, access.Prefix + "mistyped_SECRET"} {
		if _, err := k.Remove(t.Context(), name); !errors.Is(err, model.ErrNotFound) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("Remove(%q) = %v", name, err)
		}
	}
	if !k.accepts(kept) {
		t.Error("another token has gone too")
	}
}
