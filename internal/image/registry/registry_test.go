package registry_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/internal/image/oci"
	"github.com/berth/berth/internal/image/registry"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/outbound"
)

const secret, content = "marker-hunter2", "0123456789"

func newClient(t *testing.T, allow ...string) *registry.Client {
	policy, err := outbound.New(outbound.Config{Allow: allow})
	if err != nil {
		t.Fatal(err)
	}
	return registry.NewClient(policy)
}

// serve returns a client whose every connection, to whatever host, ends at the
// test's own server. That speaks HTTPS if secure, and the client trusts it.
func serve(t *testing.T, secure bool, h http.HandlerFunc) *registry.Client {
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	c, transport := newClient(t), &http.Transport{}
	c.Home, c.Away = transport, transport
	if secure {
		server.StartTLS()
		transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		transport.TLSClientConfig.ServerName = "example.com"
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	return c
}

func reference(host string) oci.Reference {
	return oci.Reference{Registry: host, Repository: "team/app", Tag: "1"}
}

func fetch(t *testing.T, c *registry.Client, host string, credentials ...model.Credential) (string, error) {
	body, err := c.Repository(reference(host), credentials).Blob(t.Context(), oci.Digest(nil))
	if err != nil {
		return "", err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	return string(data), err
}

func challenge(w http.ResponseWriter, value string) {
	w.Header().Set("WWW-Authenticate", value)
	w.WriteHeader(http.StatusUnauthorized)
}

func TestTokenLogin(t *testing.T) {
	c := serve(t, true, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		switch auth := r.Header.Get("Authorization"); {
		case r.Host == "cdn.test" && auth == "":
			fmt.Fprint(w, content)
		case r.Host == "auth.test" && r.FormValue("scope") == "repository:team/app:pull" && (password == secret || r.FormValue("refresh_token") == secret):
			fmt.Fprint(w, `{"token":"granted"}`)
		case r.Host == "index.docker.io" && auth == "Bearer granted":
			http.Redirect(w, r, "https://cdn.test/blob", http.StatusTemporaryRedirect)
		default:
			challenge(w, `Bearer realm="https://auth.test/token",service="test"`)
		}
	})
	other := model.Credential{Registry: "other.test", Username: "me", Password: "for another registry"}
	for _, cred := range []model.Credential{
		{Username: "me", Password: secret},
		{Registry: "https://index.docker.io/v1/", IdentityToken: secret},
		{Registry: "registry-1.docker.io", RegistryToken: "granted"},
	} {
		if got, err := fetch(t, c, oci.DockerHub, other, cred); got != content || err != nil {
			t.Errorf("with %+v: %q, %v", cred, got, err)
		}
	}
	if _, err := fetch(t, c, oci.DockerHub, other); registry.Status(err) != http.StatusUnauthorized || registry.Down(err) {
		t.Errorf("without credentials: %v", err)
	}
}

func TestNothingGoesInClearBeyondLoopback(t *testing.T) {
	c := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		if r.Host != "localhost:5000" {
			t.Errorf("plain request to %s", r.Host)
		}
		challenge(w, `Bearer realm="http://auth.test/token"`)
	})
	for _, host := range []string{"registry.test", "192.168.1.5:5000", "registry.local", "registry.localhost", "localhost:5000"} {
		if _, err := fetch(t, c, host, model.Credential{Username: "me", Password: secret}); err == nil || !strings.Contains(err.Error(), "only on loopback") {
			t.Errorf("%s: %v", host, err)
		}
	}
}

func TestRedirectToPlainHTTPIsRefused(t *testing.T) {
	c := serve(t, true, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			http.Redirect(w, r, "http://cdn.test/", http.StatusFound)
		}
	})
	if _, err := fetch(t, c, "registry.test"); err == nil || !strings.Contains(err.Error(), "only on loopback") {
		t.Errorf("error = %v", err)
	}
}

func TestRegistrySendsAClientOnlyWhereTheOperatorAllows(t *testing.T) {
	var reached atomic.Int32
	inner := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		reached.Add(1)
		fmt.Fprint(w, `{"token":"granted"}`)
	}))
	defer inner.Close()
	byName := strings.Replace(inner.URL, "127.0.0.1", "localhost", 1)
	redirect := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			http.Redirect(w, r, byName+"/blob?signature="+secret, http.StatusFound)
		}
	}
	logIn := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			challenge(w, `Bearer realm="`+byName+`/token"`)
		}
	}
	for name, h := range map[string]http.HandlerFunc{"redirect": redirect, "token server": logIn} {
		// Only a registry in plain HTTP may name a token server in plain HTTP.
		c := serve(t, false, h)
		mirrors, err := registry.ParseMirrors([]string{"http://mirror.test"})
		if err != nil {
			t.Fatal(err)
		}
		ask := func() error {
			return c.Mirrored(mirrors[0], reference(oci.DockerHub)).CheckBlob(t.Context(), oci.Digest(nil))
		}

		reached.Store(0)
		c.Away = newClient(t).Away
		if err := ask(); err == nil || !strings.Contains(err.Error(), "allow-outbound") || strings.Contains(err.Error(), secret) || registry.Down(err) || reached.Load() > 0 {
			t.Errorf("%s: %v, after %d requests to the closed address", name, err, reached.Load())
		}
		c.Away = newClient(t, "127.0.0.1").Away
		if err := ask(); err != nil {
			t.Errorf("%s to an allowed address: %v", name, err)
		}
		local := httptest.NewServer(h)
		t.Cleanup(local.Close)
		if _, err := fetch(t, newClient(t), local.Listener.Addr().String()); err != nil {
			t.Errorf("%s from loopback to loopback: %v", name, err)
		}
	}
}

func TestMirrorSettings(t *testing.T) {
	for setting, want := range map[string]string{
		"https://mirror.test":                          "docker.io mirror.test/v2/team/app",
		"index.docker.io=https://Mirror.test:444/v2/":  "docker.io mirror.test:444/v2/team/app",
		"registry.test:5000=https://mirror.test/cache": "registry.test:5000 mirror.test/v2/cache/team/app",
		"registry.test=https://mirror.test/v2/a/b/":    "registry.test mirror.test/v2/a/b/team/app",
	} {
		mirrors, err := registry.ParseMirrors([]string{setting})
		if err != nil {
			t.Fatalf("%s: %v", setting, err)
		}
		var asked atomic.Value
		c := serve(t, true, func(_ http.ResponseWriter, r *http.Request) { asked.Store(r.Host + r.URL.Path) })
		err = c.Mirrored(mirrors[0], reference("")).CheckBlob(t.Context(), oci.Digest(nil))
		if got := fmt.Sprint(mirrors[0].Registry, " ", asked.Load()); err != nil || !strings.HasPrefix(got, want+"/blobs/") {
			t.Errorf("%s: asked %s (%v), want %s", setting, got, err, want)
		}
	}
	for _, setting := range []string{"", "mirror.test", "ftp://mirror.test", "word=https://mirror.test", "https://me:" + secret + "@mirror.test", "https://mirror.test?key=" + secret} {
		if _, err := registry.ParseMirrors([]string{setting}); err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%q: %v", setting, err)
		}
	}
}

func TestUntrustedCertificateIsNoOutage(t *testing.T) {
	c := serve(t, true, func(http.ResponseWriter, *http.Request) {})
	c.Home.(*http.Transport).TLSClientConfig = &tls.Config{}
	if _, err := fetch(t, c, "localhost:5000"); err == nil || !strings.Contains(err.Error(), "add its CA") || registry.Down(err) {
		t.Errorf("error = %v", err)
	}
}

func TestErrorsHoldNoSecrets(t *testing.T) {
	basic := base64.StdEncoding.EncodeToString([]byte("me:" + secret))
	redirect := func(target string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if r.Host == "cdn.test" {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Location", target)
			w.WriteHeader(http.StatusFound)
		}
	}
	for name, h := range map[string]http.HandlerFunc{
		"refusal that echoes": func(w http.ResponseWriter, _ *http.Request) { http.Error(w, secret+basic, http.StatusForbidden) },
		"answer without token": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"refresh_token":"marker-new"}`)
		},
		"broken signed URL":    redirect("https://cdn.test/blob?signature=marker-signed"),
		"plain signed URL":     redirect("http://cdn.test/blob?signature=marker-signed"),
		"malformed signed URL": redirect("https://cdn.test/%zz?signature=marker-signed"),
	} {
		for _, scheme := range []string{`Basic realm="test"`, `Bearer realm="https://auth.test/token"`} {
			c := serve(t, true, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/v2/" {
					challenge(w, scheme)
					return
				}
				h(w, r)
			})
			_, err := fetch(t, c, "registry.test", model.Credential{Username: "me", Password: secret})
			if text := fmt.Sprintf("%v %#v", err, err); strings.Contains(text, "marker") || strings.Contains(text, basic) {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestBrokenDownloadResumes(t *testing.T) {
	for _, ranges := range []bool{true, false} {
		var broken atomic.Bool
		c := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Path == "/v2/":
			case !broken.Swap(true):
				w.Header().Set("Content-Length", fmt.Sprint(len(content)))
				fmt.Fprint(w, content[:4])
			case ranges:
				http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
			default:
				fmt.Fprint(w, content)
			}
		})
		if got, err := fetch(t, c, "localhost"); got != content || err != nil {
			t.Errorf("ranges %v: %q, %v", ranges, got, err)
		}
	}
}

func TestStalledDownloadEnds(t *testing.T) {
	c := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	})
	c.Stall = 30 * time.Millisecond
	if _, err := fetch(t, c, "localhost"); !registry.Down(err) {
		t.Errorf("error = %v", err)
	}
}

func TestTagResolvesWithoutHead(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusMethodNotAllowed} {
		c := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodHead {
				w.WriteHeader(status)
			}
			fmt.Fprint(w, content)
		})
		ref := reference("127.0.0.2:5000")
		if got, err := c.Repository(ref, nil).Resolve(t.Context(), ref); got != oci.Digest([]byte(content)) || err != nil {
			t.Errorf("status %d: %v, %v", status, got, err)
		}
	}
}
