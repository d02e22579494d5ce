package authority

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/test/testbed"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Authority {
	db, err := store.Open(t.Context(), filepath.Join(dir, "db"), filepath.Join(dir, "key"))
	must(t, err)
	defer db.Close()
	a, err := Open(t.Context(), db)
	must(t, err)
	return a
}

// handshake connects as a client that trusts only this PEM, and whose clock says now.
func handshake(t *testing.T, server *tls.Config, trusted, host string, now time.Time) error {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	must(t, err)
	defer listener.Close()
	served := make(chan struct{})
	go func() {
		defer close(served)
		if conn, err := listener.Accept(); err == nil {
			_ = conn.(*tls.Conn).Handshake()
			_ = conn.Close()
		}
	}()
	raw, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer func() { <-served }()
	defer raw.Close()
	client := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: host, Time: func() time.Time { return now }}
	client.RootCAs.AppendCertsFromPEM([]byte(trusted))
	return tls.Client(raw, client).Handshake()
}

func TestAuthorityOutlivesTheServerAndItsKeyIsSealed(t *testing.T) {
	dir := t.TempDir()
	first := open(t, dir).PEM()
	if err := handshake(t, open(t, dir).ServerTLS("localhost"), first, "a.localhost", time.Now()); err != nil {
		t.Errorf("after a restart: %v", err)
	}
	if handshake(t, open(t, t.TempDir()).ServerTLS("localhost"), first, "a.localhost", time.Now()) == nil {
		t.Error("another cluster's certificate was accepted")
	}
	stored, err := os.ReadFile(filepath.Join(dir, "db"))
	must(t, err)
	if strings.Contains(first+string(stored), "PRIVATE KEY") {
		t.Error("the key is in the certificate's PEM or in the database, in clear")
	}
}

func TestAuthoritySignsOnlyForItsDomainAndItsOwnAddress(t *testing.T) {
	a := open(t, t.TempDir())
	server := a.ServerTLS("jobs.test")
	for host, want := range map[string]bool{
		"Ab3.jobs.test": true, "jobs.test": true, "localhost": true, "127.0.0.1": true,
		"a.b.jobs.test": false, "a_b.jobs.test": false, "otherjobs.test": false, "example.org": false, "192.0.2.1": false,
	} {
		if err := handshake(t, server, a.PEM(), host, time.Now()); (err == nil) != want {
			t.Errorf("%s: error %v, want a certificate: %v", host, err, want)
		}
	}
}

func TestCertificatesAreRenewedWhileTheServerRuns(t *testing.T) {
	a, now := open(t, t.TempDir()), time.Now()
	a.now = func() time.Time { return now }
	server := a.ServerTLS("localhost")
	for range 8 {
		for _, skew := range []time.Duration{-time.Hour, time.Hour} {
			must(t, handshake(t, server, a.PEM(), "a.localhost", now.Add(skew)))
		}
		now = now.Add(leafLife / 3)
	}
}

func TestCertificatesInMemoryAreBounded(t *testing.T) {
	m := &mint{authority: open(t, t.TempDir()), domain: "localhost"}
	for i := range maxLeaves + 1 {
		_, err := m.certificate(&tls.ClientHelloInfo{ServerName: fmt.Sprint("n", i, ".localhost")})
		must(t, err)
	}
	if len(m.leaves) > maxLeaves {
		t.Errorf("%d certificates are kept", len(m.leaves))
	}
}

// An operator has a certificate for *.jobs.test in two files.
type operator struct {
	*testing.T
	Files
	log bytes.Buffer
}

func newOperator(t *testing.T) *operator {
	o, dir := &operator{T: t}, t.TempDir()
	o.Files = Files{Cert: filepath.Join(dir, "cert"), Key: filepath.Join(dir, "key"), Domain: "jobs.test", Log: slog.New(slog.NewTextHandler(&o.log, nil))}
	return o
}

func (o *operator) issue(expiry time.Time, name string) (certificate, key string) {
	c, k, err := testbed.SelfSigned(expiry, name)
	must(o.T, err)
	return string(c), string(k)
}

func (o *operator) write(path, text string) { must(o.T, os.WriteFile(path, []byte(text), 0o600)) }

func TestOperatorsCertificateIsRenewedWithoutARestart(t *testing.T) {
	o, expiry := newOperator(t), time.Now().Add(time.Hour)
	old, oldKey := o.issue(expiry, "*.jobs.test")
	renewed, renewedKey := o.issue(expiry, "*.jobs.test")
	o.write(o.Cert, "\uFEFF"+strings.ReplaceAll(old, "\n", "\r\n"))
	o.write(o.Key, "\uFEFF"+oldKey)
	server, err := o.ServerTLS()
	must(t, err)

	o.write(o.Cert, renewed)
	for range 2 {
		must(t, handshake(t, server, old, "a.jobs.test", time.Now()))
	}
	if warnings := strings.Count(o.log.String(), "keeping the certificate"); warnings != 1 {
		t.Errorf("half a renewal gave %d warnings, want 1", warnings)
	}
	o.write(o.Key, renewedKey)
	must(t, handshake(t, server, renewed, "a.jobs.test", time.Now()))
}

func TestOperatorsMistakesAreNamed(t *testing.T) {
	o, expiry := newOperator(t), time.Now().Add(time.Hour)
	certificate, key := o.issue(expiry, "*.jobs.test")
	narrow, narrowKey := o.issue(expiry, "jobs.test")
	refused := func(want string) {
		t.Helper()
		if _, err := o.ServerTLS(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want one with %q", err, want)
		}
	}
	refused("tls-cert: open")
	o.write(o.Cert, certificate)
	refused("tls-key: open")
	o.write(o.Key, narrowKey)
	refused("does not match")
	o.write(o.Cert, key)
	refused("must be a certificate chain and its key")
	o.write(o.Cert, narrow)
	refused("is for [jobs.test], but endpoints need *.jobs.test")

	o.Domain = ""
	if _, err := o.ServerTLS(); err != nil {
		t.Errorf("with no endpoints to cover: %v", err)
	}
}

func TestExpiredCertificateDoesNotKeepTheServerDown(t *testing.T) {
	o := newOperator(t)
	certificate, key := o.issue(time.Now().Add(-time.Hour), "*.jobs.test")
	o.write(o.Cert, certificate)
	o.write(o.Key, key)
	if _, err := o.ServerTLS(); err != nil || !strings.Contains(o.log.String(), "has expired") {
		t.Errorf("error = %v and log = %q, want only a warning", err, o.log.String())
	}
}
