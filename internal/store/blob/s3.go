package blob

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"strings"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"
)

// parallelDeletes stands in for DeleteObjects, which not every store has.
const parallelDeletes = 8

// An S3 is a Store under a prefix in a bucket.
type S3 struct {
	core   *minio.Core
	bucket string
	// prefix is empty or ends in a slash.
	prefix   string
	spool    string
	partSize int64
}

func (s *S3) String() string { return strings.TrimSuffix("s3://"+s.bucket+"/"+s.prefix, "/") }

// List implements Store.
func (s *S3) List(ctx context.Context, dir string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		prefix := s.prefix
		if dir != "" {
			if err := checkKey(dir); err != nil {
				yield(Info{}, err)
				return
			}
			prefix += dir + "/"
		}
		for o := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true, FetchOwner: new(false)}) {
			if o.Err != nil {
				yield(Info{}, s.fail("list", dir, o.Err))
				return
			}
			// Consoles make objects that stand for directories.
			if key := strings.TrimPrefix(o.Key, s.prefix); checkKey(key) == nil && !yield(Info{key, o.Size, o.LastModified}, nil) {
				return
			}
		}
		if err := ctx.Err(); err != nil { // the library ends such a listing as if it were whole
			yield(Info{}, err)
		}
	}
}

// Delete implements Store.
func (s *S3) Delete(ctx context.Context, key string) error {
	if err := checkKey(key); err != nil {
		return err
	}
	if err := s.fail("delete", key, s.core.RemoveObject(ctx, s.bucket, s.prefix+key, minio.RemoveObjectOptions{})); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// DeleteAll implements Store.
func (s *S3) DeleteAll(ctx context.Context, dir string) error {
	if err := checkKey(dir); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDeletes)
	for info, err := range s.List(ctx, dir) {
		group.Go(func() error {
			if err != nil {
				return err
			}
			return s.Delete(ctx, info.Key)
		})
	}
	return group.Wait()
}

// Tidy implements Store. S3 keeps, and charges for, the parts of unfinished uploads.
func (s *S3) Tidy(ctx context.Context) error {
	for keyMarker, idMarker := "", ""; ; {
		page, err := s.core.ListMultipartUploads(ctx, s.bucket, s.prefix, keyMarker, idMarker, "", 1000)
		if err != nil {
			return s.fail("list the unfinished uploads of", "", err)
		}
		for _, u := range page.Uploads {
			if key, ours := strings.CutPrefix(u.Key, s.prefix); ours {
				if err := s.core.AbortMultipartUpload(ctx, s.bucket, u.Key, u.UploadID); err != nil {
					return s.fail("end the unfinished upload of", key, err)
				}
			}
		}
		if !page.IsTruncated || page.NextKeyMarker == keyMarker && page.NextUploadIDMarker == idMarker {
			return nil
		}
		keyMarker, idMarker = page.NextKeyMarker, page.NextUploadIDMarker
	}
}

// fail says what went wrong, with the way out, or returns nil. It does not quote the
// store's own message about credentials, which may repeat them.
func (s *S3) fail(verb, key string, err error) error {
	if err == nil {
		return nil
	}
	switch refusal := minio.ToErrorResponse(err); {
	case refusal.Code == minio.NoSuchKey:
		err = fs.ErrNotExist
	case refusal.Code == minio.NoSuchBucket:
		err = fmt.Errorf("there is no bucket %s at %s; make it first", s.bucket, s.core.EndpointURL())
	case refusal.Code == "RequestTimeTooSkewed":
		err = errors.New("this machine's clock differs too much from the store's; set it")
	case refusal.Code == minio.AccessDenied:
		err = errors.New("access is denied; the credentials need s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject, " +
			"s3:ListBucketMultipartUploads and s3:AbortMultipartUpload")
	case refusal.Code == "AuthorizationHeaderMalformed", refusal.StatusCode == http.StatusMovedPermanently:
		err = fmt.Errorf("the store answers %s; check AWS_REGION, or unset it", refusal.Code)
	case refusal.StatusCode == http.StatusForbidden, refusal.StatusCode == http.StatusUnauthorized, strings.HasSuffix(refusal.Code, "Token"):
		err = fmt.Errorf("the store refuses the credentials (%s); check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile", refusal.Code)
	case refusal.StatusCode != 0:
		err = fmt.Errorf("%s answers with HTTP %d: %.200q", s.core.EndpointURL(), refusal.StatusCode, refusal.Message)
	default:
		if way, ok := errors.AsType[*url.Error](err); ok && !errors.Is(err, context.Canceled) {
			err = fmt.Errorf("cannot reach %s: %w", s.core.EndpointURL(), way.Err)
		}
	}
	return fmt.Errorf("%s %s: %w", verb, strings.TrimSuffix(s.String()+"/"+key, "/"), err)
}
