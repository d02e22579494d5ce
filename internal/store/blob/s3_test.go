package blob_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/store/blob"
	"github.com/berth/berth/test/testbed"
)

type bucket struct {
	*testbed.Seaweed
	stores int
}

func (b *bucket) open(t *testing.T, endpoint string) subject {
	t.Helper()
	b.stores++
	prefix := fmt.Sprintf("stores/%d", b.stores)
	s, err := blob.OpenS3(t.Context(), blob.S3Config{URL: "s3://private/" + prefix, Endpoint: endpoint, Spool: t.TempDir(), PartSize: partSize})
	must(t, err)
	return subject{s, func() int {
		page, err := b.Client.ListMultipartUploads(t.Context(), "private", prefix+"/", "", "", "", 100)
		must(t, err)
		return len(page.Uploads)
	}}
}

func TestS3(t *testing.T) {
	b := &bucket{Seaweed: testbed.NewSeaweed(t)}
	for _, variable := range b.Environment(t) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	conform(t, func(t *testing.T) subject { return b.open(t, b.URL) })
	t.Run("more than a page", b.moreThanAPage)
	t.Run("bounded memory", b.boundedMemory)
	t.Run("a faulty way", b.faultyWay)
	t.Run("no store inside another", b.noStoreInsideAnother)
	t.Run("faulty settings", b.faultySettings)
}

func (b *bucket) moreThanAPage(t *testing.T) {
	const many = 1003
	s := b.open(t, b.URL)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range many {
		group.Go(func() error { return blob.PutBytes(t.Context(), s, fmt.Sprint("g/", i), nil) })
	}
	if must(t, group.Wait()); len(sizes(t, s, "g")) != many {
		t.Errorf("%d blobs are listed, want %d", len(sizes(t, s, "g")), many)
	}
	if must(t, s.DeleteAll(t.Context(), "g")); len(sizes(t, s, "")) > 0 {
		t.Errorf("%d blobs are left", len(sizes(t, s, "")))
	}
}

func (b *bucket) boundedMemory(t *testing.T) {
	live := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	s, piece := b.open(t, b.URL), noise(1<<20)
	before := live()
	must(t, s.Put(t.Context(), "large", func(w io.Writer) error {
		for i := range 24 {
			if _, err := w.Write(piece); err != nil {
				return err
			}
			if grown := live() - before; grown > 3<<20 {
				t.Fatalf("after %d MiB the heap has grown by %d bytes", i+1, grown)
			}
		}
		return nil
	}))
}

// faultyWay puts a proxy before the store, which refuses every other upload and cuts every download.
func (b *bucket) faultyWay(t *testing.T) {
	behind, err := url.Parse(b.URL)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(behind) // it keeps the Host that was signed
	var (
		puts   atomic.Int64
		garble atomic.Bool
	)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPut && garble.Load():
			_, _ = io.Copy(io.Discard, r.Body)
			r.Body = io.NopCloser(strings.NewReader(strings.Repeat("x", int(r.ContentLength))))
		case r.Method == http.MethodPut && puts.Add(1)%2 == 1 && puts.Load() < 6:
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		case r.Method == http.MethodGet:
			w = &cutWriter{w, 1 << 20}
		}
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()
	s, data := b.open(t, front.URL), noise(partSize+100)
	must(t, blob.PutBytes(t.Context(), s, "small", data[:10]), blob.PutBytes(t.Context(), s, "large", data))
	wantBlob(t, s, "large", data)
	if garble.Store(true); blob.PutBytes(t.Context(), s, "small", data[10:20]) == nil {
		t.Error("a blob that changed on its way was stored")
	}
	wantBlob(t, s, "small", data[:10])
}

type cutWriter struct {
	http.ResponseWriter
	left int
}

func (c *cutWriter) Write(p []byte) (int, error) {
	if c.left -= len(p); c.left < 0 {
		panic(http.ErrAbortHandler)
	}
	return c.ResponseWriter.Write(p)
}

func (b *bucket) noStoreInsideAnother(t *testing.T) {
	outer := b.open(t, b.URL)
	must(t, blob.SetOwner(t.Context(), outer, blob.Owner{Cluster: "c"}))
	for suffix, want := range map[string]error{"/in/side/": blob.ErrOccupied, "-beside": nil} {
		s, err := blob.OpenS3(t.Context(), blob.S3Config{URL: outer.String() + suffix, Endpoint: b.URL})
		must(t, err)
		if _, err := blob.OwnerOf(t.Context(), s); !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", s, err, want)
		}
	}
}

func (b *bucket) faultySettings(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	profile := filepath.Join(t.TempDir(), "credentials")
	must(t, os.WriteFile(profile, fmt.Appendf(nil, "[default]\r\naws_access_key_id = %s\r\naws_secret_access_key = %s\r\n", testbed.SeaweedKeyID, testbed.SeaweedKey), 0o600))
	for name, c := range map[string]struct {
		url, endpoint, want string
		env                 []string
	}{
		"a profile":            {"s3://private", b.URL + "/", "", []string{"AWS_ACCESS_KEY_ID", "", "AWS_SECRET_ACCESS_KEY", "", "AWS_SHARED_CREDENTIALS_FILE", profile}},
		"no credentials":       {"s3://private/p", b.URL, "there are no credentials", []string{"AWS_ACCESS_KEY_ID", "", "AWS_SECRET_ACCESS_KEY", ""}},
		"wrong key":            {"s3://private/p", b.URL, "refuses the credentials", []string{"AWS_SECRET_ACCESS_KEY", "hunter2"}},
		"unknown key":          {"s3://private/p", b.URL, "refuses the credentials", []string{"AWS_ACCESS_KEY_ID", "hunter2"}},
		"no bucket":            {"s3://absent/p", b.URL, "there is no bucket absent", nil},
		"nobody there":         {"s3://private/p", gone.URL, "cannot reach " + gone.URL, nil},
		"key in the URL":       {"s3://id:hunter2@private/p", b.URL, "must be s3://BUCKET", nil},
		"key in the endpoint":  {"s3://private/p", strings.Replace(b.URL, "//", "//id:hunter2@", 1), "with no credentials", nil},
		"endpoint as the URL":  {b.URL + "/private", b.URL, "must be s3://BUCKET", nil},
		"endpoint, no scheme":  {"s3://private", strings.TrimPrefix(b.URL, "http://"), "must be https://HOST", nil},
		"a prefix that climbs": {"s3://private/a/../b", b.URL, "must be s3://BUCKET", nil},
	} {
		t.Run(name, func(t *testing.T) {
			for i := 0; i < len(c.env); i += 2 {
				t.Setenv(c.env[i], c.env[i+1])
			}
			_, err := blob.OpenS3(t.Context(), blob.S3Config{URL: c.url, Endpoint: c.endpoint})
			if said := fmt.Sprint(err); (err == nil) != (c.want == "") || !strings.Contains(said, c.want) || strings.Contains(said, "hunter2") {
				t.Errorf("got %v, want %q and no key", err, c.want)
			}
		})
	}
}
