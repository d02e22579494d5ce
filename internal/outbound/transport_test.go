package outbound

import (
	"context"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func noProxy(*http.Request) (*url.URL, error) { return nil, nil }

// A site redirects to its parameter "to", and otherwise keeps the request.
type site struct {
	*httptest.Server
	got chan *http.Request
}

func newSite(t *testing.T, start func(http.Handler) *httptest.Server) *site {
	s := &site{got: make(chan *http.Request, 16)}
	s.Server = start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
			return
		}
		s.got <- r
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *site) via(to string) string { return s.URL + "/?to=" + url.QueryEscape(to) }

func get(c *http.Client, target string, headers ...string) error {
	req, err := http.NewRequest(http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	for _, name := range headers {
		req.Header.Set(name, "value")
	}
	resp, err := c.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestLoopbackIsRefusedUnlessAllowed(t *testing.T) {
	s := newSite(t, httptest.NewServer)
	for _, target := range []string{s.URL, strings.Replace(s.URL, "127.0.0.1", "localhost", 1)} {
		if err := get(newPolicy(t, Config{}).Client(), target); !errors.Is(err, ErrRefused) || len(s.got) != 0 {
			t.Errorf("%s: %v after %d requests, want a refusal and none", target, err, len(s.got))
		}
	}
	if err := get(newPolicy(t, Config{Allow: []string{"127.0.0.1"}}).Client(), s.URL); err != nil {
		t.Fatal(err)
	}
	if got := (<-s.got).Header.Get("Accept-Encoding"); got != "" {
		t.Errorf("the client asked for the encoding %q", got)
	}
}

func TestOnlyTheOperatorsHostIsExempt(t *testing.T) {
	mirror, other := newSite(t, httptest.NewServer), newSite(t, httptest.NewServer)
	p := newPolicy(t, Config{})
	c := p.OperatorClient(mirror.URL + "/base")
	if err := get(c, mirror.via("/file")); err != nil {
		t.Errorf("a redirect within the operator's host: %v", err)
	}
	if err := get(c, mirror.via(other.URL)); !errors.Is(err, ErrRefused) {
		t.Errorf("a redirect to another port: %v, want a refusal", err)
	}
	if err := get(p.Client(), mirror.URL); !errors.Is(err, ErrRefused) {
		t.Errorf("a user's URL while the operator's connection is idle: %v, want a refusal", err)
	}
}

func TestCredentialsStayWithTheirOrigin(t *testing.T) {
	home, other, plain := newSite(t, httptest.NewTLSServer), newSite(t, httptest.NewTLSServer), newSite(t, httptest.NewServer)
	if err := get(newPolicy(t, Config{Allow: []string{"127.0.0.1"}}).Client(), home.URL); err == nil {
		t.Fatal("an unknown authority was trusted")
	}
	ca := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: home.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	c := newPolicy(t, Config{Allow: []string{"127.0.0.1"}, CAFiles: []string{ca}}).Client()
	secrets := []string{"Authorization", "Cookie", "X-Amz-Security-Token", "X-Api-Key", "Referer"}
	for name, test := range map[string]struct {
		to   string
		end  *site
		kept bool
	}{
		"same origin":    {"/file", home, true},
		"another port":   {other.URL, other, false},
		"cleartext":      {plain.URL, plain, false},
		"two hops there": {other.via("/file"), other, false},
		"there and back": {other.via(home.URL), home, false},
	} {
		if err := get(c, home.via(test.to), append(secrets, "Range")...); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		got := (<-test.end.got).Header
		for _, header := range secrets {
			if (got.Get(header) != "") != test.kept {
				t.Errorf("%s: %s = %q, want kept = %v", name, header, got.Get(header), test.kept)
			}
		}
		if got.Get("Range") == "" {
			t.Errorf("%s: Range was dropped", name)
		}
	}
}

// The proxy here forwards nothing, and names resolve from a table.
func TestTargetsBehindAProxyAreStillChecked(t *testing.T) {
	proxy := newSite(t, httptest.NewServer)
	p := newPolicy(t, Config{})
	p.proxy = func(*http.Request) (*url.URL, error) { return url.Parse(proxy.URL) }
	p.lookup = func(_ context.Context, _, host string) ([]netip.Addr, error) {
		public := netip.MustParseAddr("203.0.113.8")
		switch host {
		case "public.test":
			return []netip.Addr{public}, nil
		case "mixed.test":
			return []netip.Addr{public, netip.MustParseAddr("10.0.0.1")}, nil
		}
		return nil, errors.New("no such host")
	}
	for _, host := range []string{"public.test", "unknown.test"} {
		if err := get(p.Client(), "http://"+host); err != nil {
			t.Fatalf("%s: %v", host, err)
		}
		if got := (<-proxy.got).Host; got != host {
			t.Errorf("the proxy was asked for %s, want %s", got, host)
		}
	}
	for host := range strings.FieldsSeq("mixed.test 10.0.0.1 10.0.0.1. [fd00::1] a.LOCALHOST. 2130706433 0x7f.1 １０.０.０.１") {
		if err := p.checkProxied(t.Context(), strings.Trim(host, "[]")); !errors.Is(err, ErrRefused) {
			t.Errorf("%s: %v, want a refusal", host, err)
		}
	}
	if err := get(p.Client(), "http://public.test/?to=http://mixed.test"); !errors.Is(err, ErrRefused) || len(proxy.got) != 0 {
		t.Errorf("a redirect to a private name: %v, want a refusal", err)
	}
}
