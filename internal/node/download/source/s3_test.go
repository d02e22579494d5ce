package source

import (
	"crypto/md5"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/download/downloadtest"
)

func s3Of(locations ...model.S3Location) model.Download {
	return model.Download{S3: &model.S3Source{Locations: locations}}
}

func s3At(address string, files ...string) model.Download {
	return s3Of(model.S3Location{URL: model.Secret(address), Files: files})
}

func withKeys(d model.Download, region string) model.Download {
	d.S3.Region, d.S3.AccessKeyID, d.S3.SecretAccessKey = region, "id-hunter2", "key-hunter2"
	return d
}

var objects = tree{"a": "a", "big": strings.Repeat("big ", 20), "empty": "", "deep/er/b": "b", "odd +%?#&=é\t": "odd"}

func (w *world) fill(bucket string) {
	for name, content := range objects {
		w.s3.Put(bucket, "sd/1.5/"+name, content)
	}
	for _, other := range []string{"sd/1.5-other/a", "sd/1.50", "z"} {
		w.s3.Put(bucket, other, "other")
	}
	for _, marker := range []string{"sd/1.5/", "sd/1.5/deep/", "sd/1.5/deep/er"} {
		w.s3.Put(bucket, marker, "")
	}
}

func TestEveryFormOfS3Address(t *testing.T) {
	w := newWorld(t)
	for _, bucket := range []string{"models", "", downloadtest.NosanaBucket} {
		w.fill(bucket)
	}
	for _, at := range []model.S3Location{
		{URL: "s3://models/sd/1.5"},
		{URL: "s3://models/sd/1.5/"},
		{URL: "s3://" + downloadtest.NosanaBucket + "/sd/1.5"},
		{URL: "https://models.nosana.io/sd/1.5"},
		{URL: model.Secret(w.s3.URL + "/models/sd/1.5")},
		{URL: model.Secret(w.s3.URL + "/sd/1.5")},
		{URL: model.Secret(w.s3.URL + "/models/sd/1.5"), Bucket: "models"},
	} {
		w.yields(s3Of(at), objects)
		at.Files = []string{"big", "/deep/er/b", "empty"}
		w.yields(s3Of(at), tree{"big": objects["big"], "deep/er/b": "b", "empty": ""})
	}
	w.yields(s3At("s3://models/sd/1.5/big"), tree{"big": objects["big"]})
	w.yields(s3At(w.s3.URL+"/z"), tree{"z": "other"})

	w.s3.Put("small", "a", "later")
	w.yields(s3At("s3://small"), tree{"a": "later"})
	w.yields(s3Of(model.S3Location{URL: model.Secret(w.s3.URL), Bucket: "small"}), tree{"a": "later"})
	w.yields(s3Of(model.S3Location{URL: "s3://models/sd/1.5", Files: []string{"a", "empty"}}, model.S3Location{URL: "s3://small"}), tree{"a": "later", "empty": ""})
}

// Nothing is dialled here.
func TestAddressesOfPublicStores(t *testing.T) {
	w := newWorld(t)
	w.Endpoints.S3 = ""
	for _, c := range []struct{ url, bucket, region, want string }{
		{"s3://b/p/q", "", "eu-west-1", "https://b.s3.eu-west-1.amazonaws.com p/q"},
		{"s3://b.c/p", "", "us-east-1", "https://s3.us-east-1.amazonaws.com/b.c p"},
		{"s3://b", "", "cn-north-1", "https://b.s3.cn-north-1.amazonaws.com.cn "},
		{"s3://nos-ai-models-qllsn32u/ollama/8b", "", "r", "https://models.nosana.io ollama/8b"},
		{"https://models.nosana.io/flux/schnell", "", "r", "https://models.nosana.io flux/schnell"},
		{"https://b.s3.amazonaws.com/p/q", "", "r", "https://b.s3.amazonaws.com p/q"},
		{"https://s3.amazonaws.com/b/q", "", "r", "https://s3.amazonaws.com/b q, https://s3.amazonaws.com b/q"},
		{"https://r2.example/ai-model/entrypoint", "ai-model", "r", "https://r2.example/ai-model entrypoint"},
		{"https://example.org/storage/v1/s3/", "b", "r", "https://example.org/storage/v1/s3/b "},
		{"https://b.example.org/p", "b", "r", "https://b.example.org p"},
		{"s3://b/p", "", "x.example.org/", "REGION must be"},
		{"s3://b:1/p", "", "r", "not the name of a bucket"},
	} {
		places, err := w.locate(&model.S3Source{}, model.S3Location{URL: model.Secret(c.url), Bucket: c.bucket}, c.region)
		var got []string
		for _, p := range places {
			got = append(got, p.root+" "+p.prefix)
		}
		if strings.Join(got, ", ") != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestEveryKindOfDigestIsChecked(t *testing.T) {
	const text = "123456789" // whose checksums are the published check values
	opaque := []string{"ETag", `"opaque"`}
	for name, headers := range map[string][]string{
		"MD5":       nil,
		"CRC32":     append(opaque, "X-Amz-Checksum-Crc32", "y/Q5Jg=="),
		"CRC32C":    append(opaque, "X-Amz-Checksum-Crc32c", "4waSgw=="),
		"CRC64NVME": {"ETag", `"opaque-2"`, "X-Amz-Checksum-Crc64nvme", "rosUhgp5mIg=", "X-Amz-Checksum-Type", "FULL_OBJECT"},
		"SHA1":      append(opaque, "X-Amz-Checksum-Sha1", "98O8HYCOBHMq32eZZczDTKeuNEE="),
		"SHA256":    append(opaque, "X-Amz-Checksum-Sha256", "FeKw08M4keuw8e9gnsQZQgwg4yDOlMZfvIwzEkSOsiU="),
	} {
		w := newWorld(t)
		w.s3.Put("b", "k", text, headers...)
		for _, w.Tuning.PartSize = range []int64{4, 100} {
			w.s3.Intercept(nil)
			w.yields(s3At("s3://b"), tree{"k": text})
			w.s3.Intercept(downloadtest.Garble)
			w.fails(s3At("s3://b"), 0, w.s3.URL+"/b/k", "its "+name+" is")
		}
	}
}

func TestMultipartUploadIsChecked(t *testing.T) {
	for _, parts := range [][]string{{"one"}, {"first", "last"}, {"even1", "even2", "even3", "even4", "end"}, {"odd", "uneven", "pieces of it", "x"}} {
		w := newWorld(t)
		w.s3.PutParts("b", "k", parts...)
		w.yields(s3At("s3://b"), tree{"k": strings.Join(parts, "")})
		w.s3.Intercept(downloadtest.Garble)
		w.fails(s3At("s3://b"), 0, "its MD5 is")
	}
}

func TestWhatOnlyLooksLikeADigestIsNotTakenForOne(t *testing.T) {
	other := fmt.Sprintf("%x", md5.Sum(nil))
	w := newWorld(t)
	w.s3.Put("b", "kms", "x", "ETag", `"`+other+`"`, "X-Amz-Server-Side-Encryption", "aws:kms")
	w.s3.Put("b", "parts untold", "x", "ETag", `"`+other+`-2"`)
	w.s3.Put("b", "weak", "x", "ETag", `W/"`+other+`"`)
	w.s3.Put("b", "composite", "x", "ETag", `"e-2"`, "X-Amz-Checksum-Crc32", "y/Q5Jg==", "X-Amz-Checksum-Type", "COMPOSITE")
	w.yields(s3At("s3://b"), tree{"kms": "x", "parts untold": "x", "weak": "x", "composite": "x"})
}

func TestAddressThatIsSignedForOneGETWorks(t *testing.T) {
	w := newWorld(t)
	w.fill("b")
	const query = "X-Amz-Credential=id%2Fhunter2&X-Amz-Signature=hunter2hunter2"
	w.s3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodGet || r.URL.RawQuery != query || r.Header.Get("Authorization")+r.Header.Get("X-Amz-Checksum-Mode") != "" {
			downloadtest.S3Error(rw, http.StatusForbidden, "SignatureDoesNotMatch")
		} else {
			next.ServeHTTP(rw, r)
		}
	})
	w.yields(withKeys(s3At(w.s3.URL+"/b/sd/1.5/big?"+query), ""), tree{"big": objects["big"]})
	w.yields(s3At(w.s3.URL+"/b/sd/1.5/empty?"+query), tree{"empty": ""})
	w.fails(s3At(w.s3.URL+"/b/absent?"+query), 404, w.s3.URL+"/b/absent", "NoSuchKey")
}

func TestPlainWebServerServesNamedFiles(t *testing.T) {
	w := newWorld(t)
	w.s3.Intercept(func(rw http.ResponseWriter, r *http.Request, _ http.Handler) {
		rw.Header().Set("Content-Type", "text/html")
		_ = http.NewResponseController(rw).Flush() // so that it tells no size
		_, _ = io.WriteString(rw, "<html>"+r.URL.Path)
	})
	w.yields(s3At(w.s3.URL+"/ipfs/", "Qm1"), tree{"Qm1": "<html>/ipfs/Qm1"})
	w.yields(s3At(w.s3.URL+"/a/page.html"), tree{"page.html": "<html>/a/page.html"})
	w.fails(s3At(w.s3.URL+"/ipfs/"), 0, "name the files")
	w.fails(s3At(w.s3.URL+"/ipfs"), 0, "name the files")
}

func TestBucketsRegionIsLearnt(t *testing.T) {
	w := newWorld(t)
	w.s3.Put("b", "k", "x")
	w.s3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.Header.Get("Authorization"), "/eu-west-3/s3/") {
			next.ServeHTTP(rw, r)
			return
		}
		rw.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
		downloadtest.S3Error(rw, http.StatusMovedPermanently, "PermanentRedirect")
	})
	w.yields(withKeys(s3At("s3://b"), ""), tree{"k": "x"})
	w.yields(withKeys(s3At("s3://b", "k"), "us-west-2"), tree{"k": "x"})
	w.yields(withKeys(s3At("s3://b/k"), ""), tree{"k": "x"})
}

func TestStoreThatPagesByMarker(t *testing.T) {
	w := newWorld(t)
	page := func(key string, more bool) string {
		return fmt.Sprintf("<ListBucketResult><IsTruncated>%v</IsTruncated><Contents><Key>%s</Key><Size>0</Size></Contents></ListBucketResult>", more, key)
	}
	w.s3.Put("b", "a+1", "")
	w.s3.Put("b", "b", "")
	w.s3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path != "/b/" {
			next.ServeHTTP(rw, r)
			return
		}
		_, _ = io.WriteString(rw, map[string]string{"": page("a+1", true), "a+1": page("b", false)}[r.URL.Query().Get("marker")])
	})
	w.yields(s3At("s3://b"), tree{"a+1": "", "b": ""})
	answer(&w.s3.Server, page("same", true))
	w.fails(s3At("s3://b"), 0, "never ends")
	answer(&w.s3.Server, "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>x</NextContinuationToken></ListBucketResult>")
	w.fails(s3At("s3://b"), 0, "never ends")
}

func TestS3RefusalsSayTheWayOut(t *testing.T) {
	w := newWorld(t)
	w.fill("b")
	w.fails(s3At("s3://absent/p"), 404, w.s3.URL+"/absent", "NoSuchBucket")
	w.fails(s3At("s3://b/sd/1"), 404, w.s3.URL+"/b/sd/1", "no object at or below")
	w.fails(s3At("s3://b/sd", "absent"), 404, w.s3.URL+"/b/sd/absent", "NoSuchKey")
	w.s3.Put("b", "sd/1.5/a/b", "x")
	w.fails(s3At("s3://b/sd/1.5"), 0, `"a" is both a file and a directory`)

	refuse := func(status int, code, parameter string) {
		w.s3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.Contains(r.URL.RawQuery, parameter) {
				downloadtest.S3Error(rw, status, code)
			} else {
				next.ServeHTTP(rw, r)
			}
		})
	}
	refuse(403, "AccessDenied", "list-type")
	w.fails(s3At("s3://b/sd"), 403, "s3:ListBucket")
	w.yields(s3At("s3://b/z"), tree{"z": "other"})
	refuse(403, "AccessDenied", "continuation-token")
	w.fails(s3At(w.s3.URL+"/b/sd"), 403, "AccessDenied")
	refuse(403, "InvalidAccessKeyId: id-hunter2", "")
	w.fails(withKeys(s3At("s3://b/sd"), ""), 403, "InvalidAccessKeyId: [redacted]")
	refuse(400, "RequestTimeout", "")
	w.fails(s3At("s3://b/sd"), 400, "gave up after")
}
