package client_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base32"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/gen/berth/v1/berthv1connect"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sign returns a chain that ends with the parent's certificate, if there is a parent.
func sign(t *testing.T, template *x509.Certificate, parent *tls.Certificate) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(time.Hour)
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return &tls.Certificate{Certificate: append([][]byte{der}, parent.Certificate...), PrivateKey: key, Leaf: leaf}
}

func newAuthority(t *testing.T, organization string) *tls.Certificate {
	name := pkix.Name{Organization: []string{organization}, CommonName: organization + " authority " + rand.Text()}
	return sign(t, &x509.Certificate{Subject: name, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}, nil)
}

func serverCertificate(t *testing.T, authority *tls.Certificate, ip string) *tls.Certificate {
	return sign(t, &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(ip)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}, authority)
}

func tokenOf(authority *tls.Certificate) string {
	sum := sha256.Sum256(authority.Leaf.Raw)
	return "berth_id_SECRET_" + base32.StdEncoding.EncodeToString(sum[:20])
}

// A remoteServer notes each submission, and then does as answer says.
type remoteServer struct {
	berthv1connect.UnimplementedJobServiceHandler
	address string
	answer  func() error

	mu   sync.Mutex // guards keys
	keys []string
}

func (s *remoteServer) SubmitJob(_ context.Context, r *berthv1.SubmitJobRequest) (*berthv1.SubmitJobResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys = append(s.keys, r.GetIdempotencyKey())
	return &berthv1.SubmitJobResponse{Id: s.address}, s.answer()
}

func (s *remoteServer) seen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.keys)
}

func serveTLS(t *testing.T, certificate *tls.Certificate, answer func() error) *remoteServer {
	s := &remoteServer{answer: answer}
	_, handler := berthv1connect.NewJobServiceHandler(s)
	server := httptest.NewUnstartedServer(handler)
	s.address = server.Listener.Addr().String()
	server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{*certificate}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return s
}

func accept() error { return nil }

func submit(t *testing.T, config client.Config) (id string, err error) {
	c, err := client.New(config)
	must(t, err)
	defer c.Close()
	response, err := c.SubmitJob(t.Context(), &berthv1.SubmitJobRequest{})
	return response.GetId(), err
}

func TestOnlyAServerThatProvesItselfIsSentAnything(t *testing.T) {
	const here, elsewhere = "127.0.0.1", "192.0.2.1"
	var (
		ours, theirs, company = newAuthority(t, "Berth"), newAuthority(t, "Berth"), newAuthority(t, "Company")
		pinned                = client.Config{Authority: client.Fingerprint(ours.Leaf)}
		byToken               = client.Config{Token: tokenOf(ours)}
		companyFile           = client.Config{Token: tokenOf(ours), Authority: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: company.Leaf.Raw}))}
		openssl               = strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(ours.Leaf.Raw)), " ", ":")
		borrowed              = serverCertificate(t, theirs, here)
	)
	borrowed.Certificate = append(borrowed.Certificate, ours.Leaf.Raw)
	for name, c := range map[string]struct {
		config client.Config
		shown  *tls.Certificate
		want   string
	}{
		"pinned":                          {pinned, serverCertificate(t, ours, here), "trusted"},
		"pinned as openssl prints":        {client.Config{Authority: openssl}, serverCertificate(t, ours, here), "trusted"},
		"pinned by the token":             {byToken, serverCertificate(t, ours, here), "trusted"},
		"through a tunnel":                {pinned, serverCertificate(t, ours, elsewhere), "trusted"},
		"a company's":                     {companyFile, serverCertificate(t, company, here), "trusted"},
		"nothing pinned":                  {client.Config{Token: "berth_id_SECRET"}, serverCertificate(t, ours, here), "unknown"},
		"another cluster":                 {pinned, serverCertificate(t, theirs, here), "foreign"},
		"another cluster than the token":  {byToken, serverCertificate(t, theirs, here), "foreign"},
		"the Authority beats the token":   {companyFile, serverCertificate(t, ours, here), "foreign"},
		"our root beside another's leaf":  {pinned, borrowed, "foreign"},
		"a company's that is not named":   {byToken, serverCertificate(t, company, here), "unknown"},
		"a company's for another machine": {companyFile, serverCertificate(t, company, elsewhere), "unknown"},
		"a node's":                        {pinned, sign(t, &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, ours), "unknown"},
		"expired":                         {pinned, sign(t, &x509.Certificate{NotAfter: time.Now().Add(-time.Hour)}, ours), "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			server := serveTLS(t, c.shown, accept)
			c.config.URL = server.address
			c.config.Waiting = func(error) { t.Error("the client waits for a server that it will never trust") }
			_, err := submit(t, c.config)
			got := "trusted"
			if untrusted, ok := errors.AsType[*client.UntrustedError](err); ok {
				got, err = map[bool]string{true: "foreign", false: "unknown"}[untrusted.Foreign], nil
			}
			if calls := len(server.seen()); got != c.want || err != nil || (calls > 0) != (c.want == "trusted") {
				t.Errorf("the server is %s (%v) and got %d calls, want it %s", got, err, calls, c.want)
			}
		})
	}
}

func TestASubmissionMovesOnWithItsKeyUntilAServerAnswers(t *testing.T) {
	authority := newAuthority(t, "Berth")
	certificate := serverCertificate(t, authority, "127.0.0.1")
	frozen, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts, and nobody speaks
	must(t, err)
	defer frozen.Close()
	var (
		foreign  = serveTLS(t, serverCertificate(t, newAuthority(t, "Berth"), "127.0.0.1"), accept)
		dying    = serveTLS(t, certificate, func() error { panic(http.ErrAbortHandler) })
		stopping = serveTLS(t, certificate, func() error { return connect.NewError(connect.CodeUnavailable, io.EOF) })
		good     = serveTLS(t, certificate, accept)
	)
	addresses := []string{frozen.Addr().String(), foreign.address, dying.address, stopping.address, "https://" + good.address + "/"}
	id, err := submit(t, client.Config{URL: strings.Join(addresses, ", "), Token: tokenOf(authority)})
	if err != nil || id != good.address {
		t.Fatalf("SubmitJob = %q, %v; want the answer of %s", id, err, good.address)
	}
	keys := slices.Concat(dying.seen(), stopping.seen(), good.seen())
	if len(slices.Compact(slices.Clone(keys))) != 1 || keys[0] == "" || len(foreign.seen()) > 0 {
		t.Errorf("the cluster got the keys %q and a stranger %q; want one key, for the cluster alone", keys, foreign.seen())
	}
}

func TestARefusalIsNotRepeatedAndAnOutageIsToldOnce(t *testing.T) {
	authority := newAuthority(t, "Berth")
	told := make(chan error, 10)
	server := serveTLS(t, serverCertificate(t, authority, "127.0.0.1"), func() error {
		if len(told) == 0 {
			return connect.NewError(connect.CodeUnavailable, io.EOF)
		}
		return connect.NewError(connect.CodeInvalidArgument, io.EOF)
	})
	_, err := submit(t, client.Config{URL: server.address, Token: tokenOf(authority), Waiting: func(cause error) { told <- cause }})
	if connect.CodeOf(err) != connect.CodeInvalidArgument || len(told) != 1 {
		t.Errorf("SubmitJob = %v after %d notices, want the refusal after one", err, len(told))
	}
}

func TestBadConfigsAreExplained(t *testing.T) {
	for _, url := range []string{"h", "h:1", "https://h", "https://h:1/", "::1", "[::1]:1", "a:1, b", "unix:///s"} {
		if _, err := client.New(client.Config{URL: url}); err != nil {
			t.Errorf("%q is refused: %v", url, err)
		}
	}
	for want, configs := range map[string][]client.Config{
		"HOST:PORT":       {{}, {URL: "h:0"}, {URL: "h:x"}, {URL: "h:70000"}, {URL: "h/path"}, {URL: "a,,b"}, {URL: "ftp://h"}, {URL: ":1"}},
		"https://h:1":     {{URL: "http://h:1"}},
		"takes no user":   {{URL: "https://u:hush@h"}, {URL: "berth_0123456789abcd_hushhushhushhushhushhushhu"}},
		"64 hexadecimal":  {{URL: "h", Authority: "sha256:00"}},
		"one word of ASC": {{URL: "h", Token: "hush\nhush"}},
	} {
		for _, config := range configs {
			if _, err := client.New(config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
				t.Errorf("New(%+v) = %v, want an error with %q and no secret", config, err, want)
			}
		}
	}
}
