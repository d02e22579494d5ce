package downloadtest

import (
	"crypto/md5"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// NosanaBucket is the bucket behind https://models.nosana.io.
const NosanaBucket = "nos-ai-models-qllsn32u"

// S3 is a store that anyone may read, with the bucket in the path. The bucket
// named "" is at the root, as on a custom domain. It checks no signature.
type S3 struct {
	Server
	buckets map[string]map[string]object
}

type object struct {
	content string
	header  http.Header
	parts   []string // if it was uploaded in parts
}

// NewS3 starts an empty store.
func NewS3(t testing.TB) *S3 {
	s := &S3{buckets: map[string]map[string]object{}}
	s.start(t, s.serve)
	return s
}

// Put stores an object, whose ETag is its MD5. Any headers, as names and values
// in turn, are sent with it, and may replace that.
func (s *S3) Put(bucket, key, content string, headers ...string) {
	o := object{content: content, header: http.Header{"Etag": {fmt.Sprintf(`"%x"`, md5.Sum([]byte(content)))}}}
	for pair := range slices.Chunk(headers, 2) {
		o.header.Set(pair[0], pair[1])
	}
	s.put(bucket, key, o)
}

// PutParts stores an object as a multipart upload does.
func (s *S3) PutParts(bucket, key string, parts ...string) {
	sums := md5.New()
	for _, part := range parts {
		sum := md5.Sum([]byte(part))
		sums.Write(sum[:])
	}
	s.put(bucket, key, object{strings.Join(parts, ""), http.Header{"Etag": {fmt.Sprintf(`"%x-%d"`, sums.Sum(nil), len(parts))}}, parts})
}

func (s *S3) put(bucket, key string, o object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.buckets[bucket] == nil {
		s.buckets[bucket] = map[string]object{}
	}
	s.buckets[bucket][key] = o
}

// Delete removes an object.
func (s *S3) Delete(bucket, key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.buckets[bucket], key)
}

func (s *S3) serve(w http.ResponseWriter, r *http.Request) {
	bucket, key, _ := strings.Cut(r.URL.Path[1:], "/")
	s.mu.Lock()
	if s.buckets[bucket] == nil {
		bucket, key = "", r.URL.Path[1:]
	}
	objects := maps.Clone(s.buckets[bucket])
	s.mu.Unlock()
	switch o, found := objects[key]; {
	case objects == nil:
		S3Error(w, http.StatusNotFound, "NoSuchBucket")
	case key == "":
		list(w, r.URL.Query(), objects)
	case !found:
		S3Error(w, http.StatusNotFound, "NoSuchKey")
	default:
		for name, values := range o.header {
			// A checksum is given only if asked for, and not with a range.
			if !strings.HasPrefix(name, "X-Amz-Checksum-") || r.Header.Get("X-Amz-Checksum-Mode") == "ENABLED" && r.Header.Get("Range") == "" {
				w.Header()[name] = values
			}
		}
		if n, _ := strconv.Atoi(r.URL.Query().Get("partNumber")); n >= 1 && n <= len(o.parts) {
			start := len(strings.Join(o.parts[:n-1], ""))
			r.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", start, start+len(o.parts[n-1])-1))
			w.Header().Set("X-Amz-Mp-Parts-Count", strconv.Itoa(len(o.parts)))
		}
		s.serveContent(w, r, o.content)
	}
}

// S3Error answers with one of S3's error codes.
func S3Error(w http.ResponseWriter, status int, code string) {
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	fmt.Fprintf(w, "%s<Error><Code>%s</Code></Error>", xml.Header, code)
}

// list is ListObjectsV2.
func list(w http.ResponseWriter, query url.Values, objects map[string]object) {
	type entry struct {
		Key, ETag, LastModified string
		Size                    int
	}
	page := struct {
		XMLName               xml.Name `xml:"http://s3.amazonaws.com/doc/2006-03-01/ ListBucketResult"`
		EncodingType          string   `xml:",omitempty"`
		IsTruncated           bool
		NextContinuationToken string `xml:",omitempty"`
		Contents              []entry
	}{EncodingType: query.Get("encoding-type")}
	from, _ := hex.DecodeString(query.Get("continuation-token"))
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		if !strings.HasPrefix(key, query.Get("prefix")) || key < string(from) {
			continue
		}
		if page.IsTruncated = len(page.Contents) == pageSize; page.IsTruncated {
			page.NextContinuationToken = hex.EncodeToString([]byte(key))
			break
		}
		e := entry{key, objects[key].header.Get("ETag"), "2025-01-01T00:00:00.000Z", len(objects[key].content)}
		if page.EncodingType == "url" {
			e.Key = url.QueryEscape(key)
		}
		page.Contents = append(page.Contents, e)
	}
	w.Header().Set("Content-Type", "application/xml")
	_ = xml.NewEncoder(w).Encode(page)
}
