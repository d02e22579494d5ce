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
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/smithy-go/aws-http-auth/credentials"
	"github.com/aws/smithy-go/aws-http-auth/sigv4"
	v4 "github.com/aws/smithy-go/aws-http-auth/v4"

	"github.com/berth/berth/test/testbed"
)

const seaweedKeyID, seaweedKey = testbed.SeaweedKeyID, testbed.SeaweedKey

// seaweed speaks to a testbed.Seaweed in plain requests.
type seaweed struct {
	t   *testing.T
	url string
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
	s := seaweed{t, testbed.NewSeaweed(t).URL}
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
