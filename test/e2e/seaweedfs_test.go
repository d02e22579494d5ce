package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/smithy-go/aws-http-auth/credentials"
	"github.com/aws/smithy-go/aws-http-auth/sigv4"
	v4 "github.com/aws/smithy-go/aws-http-auth/v4"
)

// seaweedHost is the test's alone, so the store can have its usual ports.
const seaweedHost, seaweedKeyID, seaweedKey = "127.0.0.33", "berth-test", "berth/test+key"

// seaweed is SeaweedFS's S3 server, which wants credentials except to read the bucket "open".
type seaweed struct {
	t   *testing.T
	url string
}

func seaweedProgram(t *testing.T) string {
	t.Helper()
	tools := os.Getenv("BERTH_TOOLS")
	if cache, err := os.UserCacheDir(); tools == "" && err == nil {
		tools = filepath.Join(cache, "berth-tools")
	}
	for _, name := range []string{filepath.Join(tools, "seaweedfs/bin/weed"), "weed"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatalf("weed is neither under %s nor on PATH; `make test` provides it", tools)
	return ""
}

func newSeaweed(t *testing.T) seaweed {
	identities := fmt.Sprintf(`{"identities": [{"name": "anonymous", "actions": ["Read:open", "List:open"]},
		{"name": "owner", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, seaweedKeyID, seaweedKey)
	// It puts sockets in /tmp, so it gets one of its own.
	cmd := exec.Command("unshare", "--mount", "sh", "-c", `mount -t tmpfs tmpfs /tmp && echo "$1" >/tmp/s3.json &&
		exec ./weed server -dir /tmp -ip "$0" -master.peers none -s3 -s3.config /tmp/s3.json -s3.port.iceberg 0`, seaweedHost, identities)
	// By default each bucket takes seven volumes, and the first writes wait for them.
	cmd.Dir, cmd.Env = filepath.Dir(seaweedProgram(t)), append(os.Environ(), "WEED_MASTER_VOLUME_GROWTH_COPY_1=1")
	server, s := start(t, cmd), seaweed{t, "http://" + seaweedHost + ":8333"}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("SeaweedFS said: %s", clip(server.stderr.String()))
		}
	})
	for _, bucket := range []string{"/private", "/open"} {
		eventually(t, "SeaweedFS has a volume for "+bucket, func() bool {
			_, _, _ = s.try(http.MethodPut, bucket, nil)
			_, _, err := s.try(http.MethodPut, bucket+"/ready", make([]byte, 1<<20))
			return err == nil
		})
	}
	return s
}

func (s seaweed) try(method, path string, body []byte) (http.Header, []byte, error) {
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, bytes.NewReader(body))
	check(s.t, err)
	sum := sha256.Sum256(body)
	check(s.t, sigv4.New(func(o *v4.SignerOptions) { o.DisableDoublePathEscape, o.AddPayloadHashHeader = true, true }).SignRequest(&sigv4.SignRequestInput{
		Request: request, PayloadHash: sum[:], Service: "s3", Region: "us-east-1", Credentials: seaweedCredentials(),
	}))
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer answer.Body.Close()
	if body, err = io.ReadAll(answer.Body); answer.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, path, answer.Status, body)
	}
	return answer.Header, body, err
}

func seaweedCredentials() credentials.Credentials {
	return credentials.Credentials{AccessKeyID: seaweedKeyID, SecretAccessKey: seaweedKey}
}

func (s seaweed) do(method, path string, body []byte) (http.Header, []byte) {
	s.t.Helper()
	header, body, err := s.try(method, path, body)
	check(s.t, err)
	return header, body
}

func (s seaweed) putInParts(path string, parts ...[]byte) {
	var upload struct {
		ID string `xml:"UploadId"`
	}
	_, body := s.do(http.MethodPost, path+"?uploads", nil)
	check(s.t, xml.Unmarshal(body, &upload))
	path += "?uploadId=" + url.QueryEscape(upload.ID)
	list := "<CompleteMultipartUpload>"
	for i, part := range parts {
		header, _ := s.do(http.MethodPut, fmt.Sprint(path, "&partNumber=", i+1), part)
		list += fmt.Sprintf("<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>", i+1, header.Get("ETag"))
	}
	s.do(http.MethodPost, path, []byte(list+"</CompleteMultipartUpload>"))
}

// presign returns an address that is good for a GET of one object.
func (s seaweed) presign(path string) string {
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+path+"?X-Amz-Expires=3600", nil)
	check(s.t, err)
	check(s.t, sigv4.New(func(o *v4.SignerOptions) { o.DisableDoublePathEscape = true }).SignRequest(&sigv4.SignRequestInput{
		Request: request, Service: "s3", Region: "us-east-1", Credentials: seaweedCredentials(), Time: time.Now(), SignatureType: v4.SignatureTypeQueryString,
	}))
	return request.URL.String()
}

// garbling returns the address of a proxy that changes the first byte of every object.
func (s seaweed) garbling() string {
	behind, err := url.Parse(s.url)
	check(s.t, err)
	proxy := httputil.NewSingleHostReverseProxy(behind) // it keeps the Host that was signed
	proxy.ModifyResponse = func(r *http.Response) error {
		if body := r.Body; r.Request.URL.RawQuery == "" {
			var changed atomic.Bool
			r.Body = struct {
				io.Reader
				io.Closer
			}{readerFunc(func(p []byte) (int, error) {
				n, err := body.Read(p)
				if n > 0 && !changed.Swap(true) {
					p[0]++
				}
				return n, err
			}), body}
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	s.t.Cleanup(server.Close)
	return server.URL
}

func TestS3ResourcesFromARealServer(t *testing.T) {
	t.Parallel()
	s := newSeaweed(t)
	large := make([]byte, 40<<20) // more than one part of a download
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	s.do(http.MethodPut, "/private/big/whole", large)
	s.putInParts("/private/big/even", large[:16<<20], large[16<<20:32<<20], large[32<<20:])
	s.putInParts("/private/big/uneven", large[:5<<20], large[5<<20:30<<20], large[30<<20:])
	s.do(http.MethodPut, "/private/odd%20dir/a%20b%2Bc%25%3F%26%3D%C3%A9~%2A", []byte("odd\n"))
	s.do(http.MethodPut, "/private/odd%20dir/deep/empty", nil)
	s.do(http.MethodPut, "/private/small", []byte("yes"))
	s.do(http.MethodPut, "/open/p/note", []byte("open\n"))
	const many = 1005 // more than a page
	for i := range many {
		s.do(http.MethodPut, fmt.Sprint("/private/many/", i), nil)
	}

	m := newModelStores(t)
	b := newBerthWith(t, setup{settings: strings.Replace(m.endpoints(), m.s3.URL, s.url, 1) + "allow-outbound: 127.0.0.0/8"})
	signed := func(address string) fields {
		return also(fromS3(address, "/d"), "IAM", fields{"REGION": "", "ACCESS_KEY_ID": seaweedKeyID, "SECRET_ACCESS_KEY": seaweedKey})
	}
	buckets := also(signed(""), "buckets", []fields{{"url": "s3://open/p"}, {"url": s.url + "/private", "files": []string{"small"}}})
	delete(buckets, "url")
	sum, garbling := fmt.Sprintf("%x  -\n", sha256.Sum256(large)), s.garbling()
	const sums = "for f in *; do sha256sum <$f; done"
	for name, c := range map[string]struct {
		resource              fields
		script, prints, fails string
	}{
		"large objects": {resource: signed("s3://private/big"), script: sums, prints: strings.Repeat(sum, 3)},
		"odd names":     {resource: signed(s.url + "/private/odd dir/"), script: "cat 'a b+c%?&=é~*' deep/empty", prints: "odd\n"},
		"pages":         {resource: signed("s3://private/many"), script: "ls | wc -l", prints: fmt.Sprintln(many)},
		"files":         {resource: also(signed("s3://private/odd dir"), "files", []string{"a b+c%?&=é~*", "deep/empty"}), script: "cat a* deep/*", prints: "odd\n"},
		"bucket":        {resource: also(fromS3(s.url, "/d"), "bucket", "open"), script: "cat p/note", prints: "open\n"},
		"buckets":       {resource: buckets, script: "cat note small", prints: "open\nyes"},
		"presigned":     {resource: fromS3(s.presign("/private/big/whole"), "/d"), script: sums, prints: sum},

		"no keys":           {resource: fromS3("s3://private/big", "/d"), fails: "HTTP 403 Forbidden (AccessDenied"},
		"wrong key":         {resource: also(fromS3("s3://private/big", "/d"), "IAM", fields{"REGION": "", "ACCESS_KEY_ID": seaweedKeyID, "SECRET_ACCESS_KEY": "wrong"}), fails: "check the keys in IAM"},
		"no bucket":         {resource: signed("s3://absent"), fails: "NoSuchBucket"},
		"no prefix":         {resource: signed("s3://private/bi"), fails: "no object at or below"},
		"garbled":           {resource: signed(garbling + "/private/big/whole"), fails: "corrupt"},
		"garbled, in parts": {resource: signed(garbling + "/private/big/uneven"), fails: "corrupt"},
	} {
		t.Run(name, func(t *testing.T) {
			b := b.in(t)
			file := b.file(task("a", "cd /d; "+c.script).fetching(c.resource))
			if c.fails != "" {
				b.do("run", file).exits(2).says(c.fails)
			} else {
				equal(t, "output", b.flow(0, file).OpStates[0].log("stdout"), c.prints)
			}
		})
	}
}
