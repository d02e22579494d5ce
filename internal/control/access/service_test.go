package access_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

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
	books := ledger.New(db, time.Now)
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

// create returns a new token's holder and its text.
func (k *keeper) create(r access.TokenRequest) (access.Caller, string) {
	k.t.Helper()
	_, bearer, err := k.CreateToken(k.t.Context(), access.Local(), r)
	k.must(err)
	caller, err := k.Authenticate(k.t.Context(), string(bearer))
	k.must(err)
	return caller, string(bearer)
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
	caller, bearer := k.create(access.TokenRequest{Role: model.RoleViewer})
	other, _ := k.create(access.TokenRequest{Role: model.RoleAdmin})
	secret := strings.Split(bearer, "_")[2]
	for _, wrong := range []string{
		"", access.Prefix, access.Prefix + caller.Credential, access.Prefix + caller.Credential + "_", bearer[:len(bearer)-1], bearer + "A",
		strings.ToLower(bearer), bearer[len(access.Prefix):], access.Prefix + other.Credential + "_" + secret, access.Prefix + "%\x00\xff_" + secret,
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
	for request, want := range map[access.TokenRequest]string{
		{Role: model.RoleViewer}:                    "default/viewer",
		{Role: model.RoleEditor}:                    "default/viewer default/editor",
		{Role: model.RoleEditor, Namespace: "team"}: "team/viewer team/editor",
		{Role: model.RoleAdmin, Namespace: "team"}:  "team/viewer team/editor team/admin",
		{Role: model.RoleAdmin}:                     "default/viewer default/editor default/admin team/viewer team/editor team/admin",
	} {
		caller, _ := k.create(request)
		var allowed []string
		for _, namespace := range []string{"default", "team"} {
			for _, role := range []model.Role{model.RoleViewer, model.RoleEditor, model.RoleAdmin} {
				if caller.Allows(role, namespace) {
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
	for _, r := range []access.TokenRequest{
		{}, {Role: "root"}, {Role: model.RoleAdmin, Namespace: "Team"}, {Role: model.RoleAdmin, Namespace: "a\n"},
		{Role: model.RoleViewer, Terms: access.Terms{Lifetime: -1}}, {Role: model.RoleViewer, Terms: access.Terms{Name: strings.Repeat("n", 101)}},
		{Role: model.RoleViewer, Terms: access.Terms{Principal: "alice"}},
	} {
		if _, _, err := k.CreateToken(t.Context(), access.Local(), r); !errors.Is(err, model.ErrInvalid) {
			t.Errorf("CreateToken(%+v) = %v, want a refusal", r, err)
		}
	}
	if all, err := k.Credentials(t.Context(), access.Local()); err != nil || len(all) > 0 {
		t.Errorf("Credentials = %v, %v", all, err)
	}
}

func TestExpiryEndsATokenAndItsCalls(t *testing.T) {
	k := newKeeper(t)
	caller, bearer := k.create(access.TokenRequest{Role: model.RoleViewer, Terms: access.Terms{Lifetime: time.Hour}})
	if k.now = k.now.Add(time.Hour - time.Millisecond); !k.accepts(bearer) {
		t.Error("refused before its expiry")
	}
	call, done := k.While(t.Context(), caller, model.RoleViewer, model.DefaultNamespace)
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
	_, kept := k.create(access.TokenRequest{Role: model.RoleViewer})
	for i := range 30 {
		caller, bearer := k.create(access.TokenRequest{Role: model.RoleViewer})
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				k.accepts(bearer)
				call, done := k.While(t.Context(), caller, "", "")
				defer done()
				<-call.Done()
			})
		}
		err := k.Revoke(t.Context(), access.Local(), []string{bearer, caller.Credential, caller.Credential[:7]}[i%3])
		if err != nil || k.accepts(bearer) {
			t.Fatalf("Revoke = %v, or the token still works", err)
		}
		callers.Wait()
	}
	for _, name := range []string{"", access.Prefix, access.Prefix + "mistyped_SECRET"} {
		if err := k.Revoke(t.Context(), access.Local(), name); !errors.Is(err, model.ErrNotFound) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("Revoke(%q) = %v", name, err)
		}
	}
	if !k.accepts(kept) {
		t.Error("another token has gone too")
	}
}

func TestDemotionEndsOnlyTheCallsThatNeedMore(t *testing.T) {
	k := newKeeper(t)
	caller, _ := k.create(access.TokenRequest{Role: model.RoleEditor})
	reading, doneReading := k.While(t.Context(), caller, model.RoleViewer, model.DefaultNamespace)
	defer doneReading()
	writing, doneWriting := k.While(t.Context(), caller, model.RoleEditor, model.DefaultNamespace)
	defer doneWriting()
	k.must(k.Bind(t.Context(), access.Local(), access.Binding{Principal: caller.Name, Role: model.RoleViewer, Namespace: model.DefaultNamespace}))
	if reading.Err() != nil || !errors.Is(access.Revoked(writing), model.ErrDenied) {
		t.Errorf("reading ended with %v, and writing with %v", reading.Err(), access.Revoked(writing))
	}
}

func TestNamespaceAdminGainsNothingMore(t *testing.T) {
	k, ctx := newKeeper(t), t.Context()
	admin, _ := k.create(access.TokenRequest{Role: model.RoleAdmin, Namespace: "team", Terms: access.Terms{Lifetime: time.Hour}})
	outsider, _ := k.create(access.TokenRequest{Role: model.RoleAdmin})
	_, err := k.CreatePrincipal(ctx, access.Local(), "alice", model.PrincipalPerson)
	k.must(err)
	k.must(k.Bind(ctx, admin, access.Binding{Principal: "alice", Role: model.RoleAdmin, Namespace: "team"}))
	token := func(r access.TokenRequest) error {
		_, _, err := k.CreateToken(ctx, admin, r)
		return err
	}
	for what, err := range map[string]error{
		"a platform token":       token(access.TokenRequest{Role: model.RoleAdmin}),
		"a token elsewhere":      token(access.TokenRequest{Role: model.RoleViewer, Namespace: "new"}),
		"a member's token":       token(access.TokenRequest{Terms: access.Terms{Principal: "alice"}}),
		"a platform role":        k.Bind(ctx, admin, access.Binding{Principal: "alice", Role: model.RoleAdmin}),
		"a role elsewhere":       k.Bind(ctx, admin, access.Binding{Principal: "alice", Role: model.RoleViewer, Namespace: "default"}),
		"a platform role's end":  k.Unbind(ctx, admin, outsider.Name, model.Platform),
		"a principal's deletion": k.RemovePrincipal(ctx, admin, "alice"),
	} {
		if !errors.Is(err, model.ErrDenied) {
			t.Errorf("%s: %v, want a denial", what, err)
		}
	}
	if err := k.Revoke(ctx, admin, outsider.Credential); !errors.Is(err, model.ErrNotFound) {
		t.Errorf("revoking an outsider's token: %v", err)
	}
	made, _, err := k.CreateToken(ctx, admin, access.TokenRequest{Role: model.RoleAdmin, Namespace: "team"})
	if err != nil || !made.ExpiresAt.Equal(admin.ExpiresAt) {
		t.Errorf("a token of theirs expires at %s, want %s: %v", made.ExpiresAt, admin.ExpiresAt, err)
	}
}

func TestSSHKeyIsFoundByItsFingerprintUntilItIsRevoked(t *testing.T) {
	k, ctx, terms := newKeeper(t), t.Context(), access.Terms{Principal: "alice"}
	_, err := k.CreatePrincipal(ctx, access.Local(), "alice", model.PrincipalPerson)
	k.must(err)
	key, err := ssh.NewPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public())
	k.must(err)
	line := string(ssh.MarshalAuthorizedKey(key))
	for _, file := range []string{"", "SECRET", line + line, `from="10.0.0.1" ` + line} {
		if _, err := k.AddSSHKey(ctx, access.Local(), terms, []byte(file)); !errors.Is(err, model.ErrInvalid) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("AddSSHKey(%q) = %v", file, err)
		}
	}
	added, err := k.AddSSHKey(ctx, access.Local(), terms, []byte(line))
	k.must(err)
	restarted := &access.Service{Ledger: k.Ledger, Store: k.Store, Now: k.Now}
	alice, err := restarted.AuthenticateKey(ctx, model.CredentialSSHKey, access.Fingerprint(key.Marshal()))
	if err != nil || alice.Name != "alice" {
		t.Fatalf("AuthenticateKey = %+v, %v", alice, err)
	}
	k.must(restarted.Revoke(ctx, alice, added.ID))
	if _, err := restarted.AuthenticateKey(ctx, model.CredentialSSHKey, added.Fingerprint); !errors.Is(err, access.ErrUnauthenticated) {
		t.Errorf("a revoked key gives %v", err)
	}
	if _, err := restarted.AddSSHKey(ctx, access.Local(), terms, []byte(line)); !errors.Is(err, model.ErrConflict) {
		t.Errorf("adding a revoked key again gives %v", err)
	}
}
