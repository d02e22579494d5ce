package secrets_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/secrets"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
)

type fixture struct {
	*secrets.Service
	t     *testing.T
	store *store.Store
}

func newFixture(t *testing.T) fixture {
	dir := t.TempDir()
	s, err := store.Open(t.Context(), filepath.Join(dir, "db"), filepath.Join(dir, "key"))
	if err != nil {
		t.Fatal(err)
	}
	l := ledger.New(s, time.Now)
	var running sync.WaitGroup
	running.Go(func() { _ = l.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		_ = s.Close()
	})
	err = l.Commit(t.Context(), func(*ledger.State, time.Time) (model.Changes, error) {
		return model.Changes{Namespaces: []model.Namespace{{Name: "ours"}, {Name: "theirs"}}}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return fixture{&secrets.Service{Ledger: l}, t, s}
}

// create gives each key the value "value of KEY".
func (f fixture) create(namespace, name string, keys ...string) model.SecretSet {
	f.t.Helper()
	values := model.SecretValues{}
	for _, key := range keys {
		values[key] = []byte("value of " + key)
	}
	secret, err := f.Create(f.t.Context(), secrets.Request{Namespace: namespace, Name: name, Values: values})
	if err != nil {
		f.t.Fatal(err)
	}
	return secret
}

// admit commits a job of the namespace "ours" as admission does.
func (f fixture) admit(id string, uses ...model.SecretUse) (plan *model.Plan, err error) {
	err = f.Ledger.Commit(f.t.Context(), func(s *ledger.State, _ time.Time) (_ model.Changes, err error) {
		job := model.Job{ID: id, Namespace: "ours", Phase: model.JobRunning}
		plan, job.Secrets, err = secrets.Bind(s, "ours", &model.Plan{Tasks: []model.Task{{Secrets: uses}}})
		return model.Changes{Jobs: []model.Job{job}}, err
	})
	return plan, err
}

func TestANodeGetsOnlyTheKeysThatItsPlanUses(t *testing.T) {
	f := newFixture(t)
	db, tls := f.create("ours", "db", "USER", "PASSWORD", "UNUSED"), f.create("ours", "tls", "cert", "key")
	plan, err := f.admit("job", []model.SecretUse{
		{Secret: "db", Key: "UNUSED", Env: "USER"}, {Secret: db.ID, Key: "USER"}, {Secret: "db", Key: "PASSWORD", Path: "/a//b"},
		{Secret: "tls", Path: "/tls/", Mode: 0o444}, {Secret: "db", Key: "absent", Optional: true}, {Secret: "absent", Optional: true},
	}...)
	if err != nil {
		t.Fatal(err)
	}
	wantUses := []model.SecretUse{
		{Secret: "db", ID: db.ID, Key: "USER", Env: "USER"}, {Secret: "db", ID: db.ID, Key: "PASSWORD", Path: "/a/b"},
		{Secret: "tls", ID: tls.ID, Key: "cert", Path: "/tls/cert", Mode: 0o444}, {Secret: "tls", ID: tls.ID, Key: "key", Path: "/tls/key", Mode: 0o444},
	}
	if diff := cmp.Diff(wantUses, plan.Tasks[0].Secrets); diff != "" {
		t.Errorf("uses (-want +got):\n%s", diff)
	}
	delivered, err := secrets.Deliver(t.Context(), f.store, plan)
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]model.SecretValues{
		db.ID:  {"USER": []byte("value of USER"), "PASSWORD": []byte("value of PASSWORD")},
		tls.ID: {"cert": []byte("value of cert"), "key": []byte("value of key")},
	}
	if diff := cmp.Diff(want, delivered.SecretValues); diff != "" || plan.SecretValues != nil {
		t.Errorf("only the node's copy must have values (-want +got):\n%s", diff)
	}
	if text := fmt.Sprintf("%s %#v", delivered.SecretValues, delivered.SecretValues); strings.Count(text, "[redacted]") != 4 {
		t.Errorf("values print as %s", text)
	}
}

func TestAnotherNamespaceHasNoSuchSecret(t *testing.T) {
	f := newFixture(t)
	theirs := f.create("theirs", "db", "A")
	for _, name := range []string{"db", theirs.ID} {
		_, _, getErr := f.Get(t.Context(), "ours", name)
		_, removeErr := f.Remove(t.Context(), "ours", name)
		_, useErr := f.admit("job", model.SecretUse{Secret: name, ID: theirs.ID, Key: "A"})
		if !errors.Is(getErr, model.ErrNotFound) || !errors.Is(removeErr, model.ErrNotFound) || !errors.Is(useErr, model.ErrInvalid) {
			t.Errorf("by %s: get: %v; remove: %v; use: %v", name, getErr, removeErr, useErr)
		}
	}
	if _, err := f.Create(t.Context(), secrets.Request{Namespace: "absent", Name: "a", Values: model.SecretValues{"A": nil}}); !errors.Is(err, model.ErrNotFound) {
		t.Errorf("create in a namespace that does not exist: %v", err)
	}
	for _, name := range []string{"c", "a", "db"} {
		f.create("ours", name, "A")
	}
	first, next, _ := f.List(t.Context(), "ours", "", 2)
	second, last, err := f.List(t.Context(), "ours", next, 2)
	if err != nil || len(first) != 2 || first[0].Name != "a" || len(second) != 1 || second[0].Namespace != "ours" || last != "" {
		t.Errorf("pages: %v, %v, %q, %v", first, second, last, err)
	}
}

func TestOfARemovalAndAnAdmissionExactlyOneSucceeds(t *testing.T) {
	f := newFixture(t)
	for i := range 20 {
		name := f.create("ours", fmt.Sprint("s", i), "A").Name
		var removeErr error
		var removing sync.WaitGroup
		removing.Go(func() { _, removeErr = f.Remove(t.Context(), "ours", name) })
		_, useErr := f.admit(name, model.SecretUse{Secret: name})
		if removing.Wait(); (removeErr == nil) == (useErr == nil) {
			t.Fatalf("remove: %v; use: %v", removeErr, useErr)
		}
	}
}

func TestRegistrySecretsBecomeCredentialsAndNoValues(t *testing.T) {
	f := newFixture(t)
	config := `{"auths": {"https://index.docker.io/v1/": {"auth": "bWU6YTpi"}, "a.test:5000": {"identitytoken": "t"}, "helped.test": {}}}`
	secret, err := f.Create(t.Context(), secrets.Request{
		Namespace: "ours", Name: "pull", Kind: model.SecretRegistry, Values: model.SecretValues{model.RegistryKey: []byte(config)},
	})
	if err != nil {
		t.Fatal(err)
	}
	plan, err := f.admit("job", model.SecretUse{Secret: "pull"})
	if err == nil {
		plan, err = secrets.Deliver(t.Context(), f.store, plan)
	}
	if err != nil {
		t.Fatal(err)
	}
	want := []model.Credential{{Registry: "a.test:5000", IdentityToken: "t"}, {Registry: "index.docker.io", Username: "me", Password: "a:b"}}
	if diff := cmp.Diff(want, plan.Credentials); diff != "" || len(plan.SecretValues[secret.ID]) > 0 {
		t.Errorf("%d values; credentials (-want +got):\n%s", len(plan.SecretValues[secret.ID]), diff)
	}
}

func TestFaultySecretsAreRefusedWithoutTheirText(t *testing.T) {
	f := newFixture(t)
	registry := func(config string) secrets.Request {
		return secrets.Request{Name: "a", Kind: model.SecretRegistry, Values: model.SecretValues{model.RegistryKey: []byte(config)}}
	}
	one := model.SecretValues{"A": []byte("Hunter2")}
	for want, r := range map[string]secrets.Request{
		"lower-case":        {Name: "Hunter2", Values: one},
		"from 1 to 256":     {Name: "a"},
		"a key is":          {Name: "a", Values: model.SecretValues{"../Hunter2": nil}},
		"at most 1 MiB":     {Name: "a", Values: model.SecretValues{"A": make([]byte, model.MaxSecretSize)}},
		"opaque or":         {Name: "a", Kind: "Hunter2", Values: one},
		"has one key":       {Name: "a", Kind: model.SecretRegistry, Values: one},
		"holds JSON":        registry("Hunter2"),
		"USER:PASSWORD":     registry(`{"auths": {"a.test": {"auth": "Hunter2"}}}`),
		"name its registry": registry(`{"auths": {"https://": {"password": "Hunter2"}}}`),
	} {
		_, err := f.Create(t.Context(), r)
		if !errors.Is(err, model.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "Hunter2") {
			t.Errorf("got %v, want %q and no value", err, want)
		}
	}
}
