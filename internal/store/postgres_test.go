package store

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/test/testbed"
)

func TestPostgresErrorsNameTheWayOutAndNeverThePassword(t *testing.T) {
	const secret = "hunter2"
	server := postgresRound.server
	good := server.NewDatabase(t)
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, errors.Join(err, closed.Close()))
	dead := closed.Addr().String()
	for url, want := range map[string]string{
		strings.Replace(good, testbed.PostgresPassword, secret, 1): "--database-password-file",
		strings.Replace(good, "?", "nothing?", 1):                  "createdb",
		"postgres://u:" + secret + "@" + dead + "/db":              "check that PostgreSQL runs there",
		"postgres://" + dead + "/db?password=" + secret:            "check that PostgreSQL runs there",
		"postgres://" + dead + "/" + secret + "@" + dead + "/db":   "%2F",
		"postgres://u:x@" + secret + "@" + dead + "/db":            "%40",
		"postgres://u:%zz" + secret + "@" + dead + "/db":           "%25",
		"mysql://u:" + secret + "@" + dead + "/db":                 "postgres://USER",
	} {
		_, err := OpenPostgres(t.Context(), Postgres{URL: model.Secret(url)}, filepath.Join(t.TempDir(), "key"))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) || strings.Contains(err.Error(), testbed.PostgresPassword) {
			t.Errorf("%s: %v; want %q and no password", url, err, want)
		}
	}
}

func TestPostgresPasswordNeedNotBeInTheURL(t *testing.T) {
	url := model.Secret(strings.Replace(postgresRound.server.NewDatabase(t), ":"+testbed.PostgresPassword, "", 1))
	key := filepath.Join(t.TempDir(), "key")
	t.Setenv("PGPASSWORD", "wrong")
	must(t, got(OpenPostgres(t.Context(), Postgres{URL: url, Password: testbed.PostgresPassword}, key))(t).Close())
	t.Setenv("PGPASSWORD", testbed.PostgresPassword)
	must(t, got(OpenPostgres(t.Context(), Postgres{URL: url}, key))(t).Close())
}

func TestPostgresServersThatStartAtOnceAgreeOnTheKeyAndTheLease(t *testing.T) {
	dir := t.TempDir()
	postgresRound.url(t, dir)
	keys, leases := make([]string, 4), make([]*Lease, 4)
	var starting sync.WaitGroup
	for i := range keys {
		starting.Go(func() {
			s, err := postgresRound.open(t, dir)
			if err != nil {
				t.Error(err)
				return
			}
			key, err := s.Key(t.Context(), "k", func() ([]byte, error) { return newKey(), nil })
			if keys[i] = string(key); err == nil {
				leases[i], err = s.Claim(t.Context(), time.Hour)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	holders := 0
	for i, lease := range leases {
		if equal(t, "key", keys[0], keys[i]); lease != nil {
			holders++
		}
	}
	equal(t, "holders of the lease", 1, holders)
}

func TestPostgresServerWithoutTheKeyMakesNoneOfItsOwn(t *testing.T) {
	dir, key := t.TempDir(), filepath.Join(t.TempDir(), "key")
	open(t, dir)
	_, err := OpenPostgres(t.Context(), Postgres{URL: model.Secret(postgresRound.url(t, dir))}, key)
	if _, absent := os.Stat(key); err == nil || !strings.Contains(err.Error(), "copy it from another server") || absent == nil {
		t.Errorf("OpenPostgres = %v, and the key file: %v", err, absent)
	}
}

func TestPostgresFormatDoesNotChangeUnderAnotherRelease(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	s := open(t, dir)
	must(t, s.Announce(ctx, model.Server{Version: "v1"}, time.Hour))
	if err := s.refuseIfActive(ctx); err == nil || !strings.Contains(err.Error(), "stop the older servers") {
		t.Errorf("a migration beside an active server: %v", err)
	}
	got(s.writer.Exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)`))(t)
	if _, err := s.Claim(ctx, time.Hour); !errors.As(err, new(FormatError)) {
		t.Errorf("Claim of a newer database = %v, want a FormatError", err)
	}
}

func TestPostgresRosterHasTheServersThatLive(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	active, standby, dead := open(t, dir), got(postgresRound.open(t, dir))(t), got(postgresRound.open(t, dir))(t)
	first := model.Server{ID: standby.ServerID(), Addresses: []string{"s:1"}, StartedAt: time.Unix(1, 0)}
	second := model.Server{ID: active.ServerID(), Addresses: []string{"a:1"}, StartedAt: time.Unix(2, 0)}
	must(t, errors.Join(active.Announce(ctx, second, time.Hour), standby.Announce(ctx, first, time.Hour), dead.Announce(ctx, model.Server{}, -time.Second)))
	roster := got(standby.Roster(ctx))(t)
	equal(t, "roster", model.Roster{Servers: []model.Server{first, second}, Active: second.ID, Epoch: 1}, roster)
	equal(t, "addresses", []string{"a:1", "s:1"}, roster.Addresses())
	must(t, errors.Join(active.lease.Release(ctx), active.Withdraw(ctx)))
	equal(t, "roster", model.Roster{Servers: []model.Server{first}, Epoch: 1}, got(standby.Roster(ctx))(t))
}
