package e2e

import (
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/test/testbed"
)

// newTunnel returns a proxy that connects whoever asks for host to address.
func newTunnel(t *testing.T, host, address string) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != host {
			http.Error(w, "not through this proxy", http.StatusForbidden)
			return
		}
		far, err := net.Dial("tcp", address)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			defer near.Close()
			_, _ = io.Copy(near, far)
		}()
		_, _ = io.Copy(far, near)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestPullGoesThroughAProxyToARegistryWithAPrivateCA(t *testing.T) {
	t.Parallel()
	b, r := newBerthWith(t, setup{cold: true}), newRegistry(t)
	r.push("app:1", saying(t, "hello"))
	secure := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.host}))
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	t.Cleanup(secure.Close)
	const host = "registry.example.com" // which the test's certificate covers
	b.env = append(b.env, "HTTPS_PROXY="+newTunnel(t, host+":443", secure.Listener.Addr().String()))
	job := b.file(task("a", []string{}).with("image", host+"/app:1").with("authentication", authentication(registryPassword)))

	b.do("run", job).exits(2).says("does not trust", "ca-file")
	b.must("server", "stop")
	authority := b.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	b.configure(setup{settings: "ca-file: [" + b.dir + "/" + authority + "]"})
	b.do("run", job).exits(0).prints("a | hello\n")
}

func TestMirrorIsAskedFirstAndTheRegistryForWhatItLacks(t *testing.T) {
	t.Parallel()
	r, mirror := newRegistry(t), it.NewRegistry(t, "", "")
	b := newBerthWith(t, setup{cold: true, settings: "registry-mirror:\n- " + r.host + "=http://" + mirror.Host})
	b.login(r, registryPassword)
	saying(t, "mirrored").Push(t, mirror.Host+"/both:1", "", "")
	both, _ := r.push("both:1", saying(t, "original"))
	own, _ := r.push("own:1", saying(t, "original"))
	b.do("run", "--image", both).exits(0).prints("mirrored")
	b.do("run", "--image", own).exits(0).prints("original")
	mirror.Stop()
	b.do("run", "--image", both).exits(0).prints("original")
}

// The closed addresses are listeners of the test's own, in its stand-in for the outside.
func TestPullReachesAClosedAddressOnlyIfTheOperatorAllowsIt(t *testing.T) {
	outside := testbed.NewInternet(t)
	b, public := newBerthWith(t, setup{cold: true}), it.NewRegistry(t, "", "")
	const linkLocal, private = "169.254.7.7:5000", "10.9.8.7:5000"
	for _, address := range []string{linkLocal, private} {
		listener := outside.Listen(t, address)
		var reached atomic.Bool
		server := &http.Server{
			Handler: http.NotFoundHandler(), ErrorLog: log.New(io.Discard, "", 0),
			ConnState: func(net.Conn, http.ConnState) { reached.Store(true) },
		}
		go func() { _ = server.Serve(listener) }()
		ref := address + "/app:1"
		if address == private { // which a registry may have, but may not send Berth to
			ref = public.Host + "/app:1"
			public.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.URL.Path == "/v2/" {
					next.ServeHTTP(w, r)
					return
				}
				http.Redirect(w, r, "https://"+private+r.URL.Path, http.StatusTemporaryRedirect)
			})
		}
		b.do("image", "pull", ref).exits(1).says("refused", "allow-outbound")
		equal(t, "reached while closed", reached.Load(), false)

		b.must("server", "stop")
		host, _, _ := net.SplitHostPort(address)
		b.configure(setup{settings: "allow-outbound: [" + host + "]"})
		b.do("image", "pull", ref).exits(1).says("plain HTTP")
		equal(t, "reached when allowed", reached.Load(), true)
	}
}
