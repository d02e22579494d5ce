package blob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/minio/minio-go/v7"
)

// maxSkip is the longest gap that is cheaper to read than to ask anew.
const maxSkip = 512 << 10

var errReplaced = errors.New("it was replaced while it was being read")

// Open implements Store.
func (s *S3) Open(ctx context.Context, key string) (*Blob, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	body, info, _, err := s.core.GetObject(ctx, s.bucket, s.prefix+key, minio.GetObjectOptions{})
	if err == nil && info.Size < 0 {
		err = errors.Join(errors.New("the store does not tell its size"), body.Close())
	}
	if err != nil {
		return nil, s.fail("read", key, err)
	}
	o := &object{ctx: ctx, store: s, key: key, etag: info.ETag, size: info.Size, body: body}
	return &Blob{o, Info{key, info.Size, info.LastModified}, info.ETag}, nil
}

// An object reads one version of a blob. It asks again after a seek, and when the
// connection breaks, as one does that a slow reader leaves idle.
type object struct {
	ctx       context.Context
	store     *S3
	key, etag string
	size      int64
	// offset is the reader's place, and at that of body, which may be nil.
	offset, at int64
	body       io.ReadCloser
}

func (o *object) Read(p []byte) (n int, err error) {
	if o.offset >= o.size {
		return 0, io.EOF
	}
	for range attempts {
		if err := o.reach(); err != nil {
			return 0, o.store.fail("read", o.key, err)
		}
		n, err = o.body.Read(p)
		o.offset, o.at = o.offset+int64(n), o.at+int64(n)
		if err != nil {
			_ = o.Close()
		}
		if n > 0 || err == nil {
			return n, nil
		}
	}
	return 0, fmt.Errorf("read %s/%s: the connection keeps breaking: %s", o.store, o.key, err.Error()) // not io.EOF
}

// reach brings body to the reader's place.
func (o *object) reach() error {
	if gap := o.offset - o.at; o.body != nil && gap > 0 && gap <= maxSkip {
		skipped, _ := io.CopyN(io.Discard, o.body, gap) // if it falls short, a new request follows
		o.at += skipped
	}
	if o.body != nil && o.at == o.offset {
		return nil
	}
	_ = o.Close()
	var options minio.GetObjectOptions
	options.Set("Range", fmt.Sprintf("bytes=%d-", o.offset))
	body, info, _, err := o.store.core.GetObject(o.ctx, o.store.bucket, o.store.prefix+o.key, options)
	if err != nil {
		return cmp.Or(o.ctx.Err(), err)
	}
	if info.ETag != o.etag || info.Size != o.size-o.offset {
		return errors.Join(errReplaced, body.Close())
	}
	o.body, o.at = body, o.offset
	return nil
}

func (o *object) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += o.offset
	case io.SeekEnd:
		offset += o.size
	}
	if offset < 0 {
		return o.offset, fmt.Errorf("seek to %d in %s", offset, o.key)
	}
	o.offset = offset
	return offset, nil
}

func (o *object) Close() error {
	body := o.body
	if o.body = nil; body == nil {
		return nil
	}
	return body.Close()
}
