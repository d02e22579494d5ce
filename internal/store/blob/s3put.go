package blob

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"
)

const (
	maxParts = 10000
	// partsInFlight are sent while the next is written.
	partsInFlight = 2
	// maxInMemory is the size from which a part waits on the disk: every node may be
	// handing over logs at once.
	maxInMemory   = 256 << 10
	abortPatience = 10 * time.Second
)

// Put implements Store. A blob of one part takes one request.
func (s *S3) Put(ctx context.Context, key string, content func(io.Writer) error) error {
	if err := checkKey(key); err != nil {
		return err
	}
	u := &upload{store: s, key: key, part: newPart(s.spool)}
	u.sending, u.ctx = errgroup.WithContext(ctx)
	u.sending.SetLimit(partsInFlight)
	err := content(u)
	defer func() { u.part.close() }()
	if err == nil && u.id != "" {
		u.sendPart()
	}
	if sendErr := u.sending.Wait(); err == nil {
		err = cmp.Or(sendErr, u.failure)
	}
	if err == nil {
		err = u.finish(ctx)
	}
	if err != nil && u.id != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortPatience)
		defer cancel()
		_ = s.core.AbortMultipartUpload(ctx, s.bucket, s.prefix+key, u.id) // or else Tidy does
	}
	return err
}

// An upload cuts what is written to it into parts.
type upload struct {
	store   *S3
	key     string
	ctx     context.Context
	sending *errgroup.Group
	// id is set once there is more than one part.
	id   string
	part *part
	sent []*minio.CompletePart
	// failure is kept in case the writer's caller overlooks it.
	failure error
}

func (u *upload) Write(p []byte) (written int, _ error) {
	for len(p) > 0 && u.failure == nil {
		switch room := u.store.partSize - u.part.size; {
		case u.ctx.Err() != nil:
			u.failure = context.Cause(u.ctx)
		case room == 0:
			u.failure = u.nextPart()
		default:
			var n int
			n, u.failure = u.part.write(p[:min(int64(len(p)), room)])
			p, written = p[n:], written+n
		}
	}
	return written, u.failure
}

func (u *upload) nextPart() (err error) {
	s := u.store
	if len(u.sent)+1 == maxParts {
		return fmt.Errorf("%s is larger than the %d GiB that a blob in S3 may have", u.key, maxParts*s.partSize>>30)
	}
	if u.id == "" {
		if u.id, err = s.core.NewMultipartUpload(u.ctx, s.bucket, s.prefix+u.key, minio.PutObjectOptions{}); err != nil {
			return s.fail("write", u.key, err)
		}
	}
	u.sendPart()
	return nil
}

func (u *upload) sendPart() {
	s, p, done := u.store, u.part, &minio.CompletePart{PartNumber: len(u.sent) + 1}
	u.part, u.sent = newPart(s.spool), append(u.sent, done)
	u.sending.Go(func() error {
		defer p.close()
		stored, err := s.core.PutObjectPart(u.ctx, s.bucket, s.prefix+u.key, u.id, done.PartNumber, p.reader(), p.size,
			minio.PutObjectPartOptions{Md5Base64: p.digest(), DisableContentSha256: true})
		done.ETag = stored.ETag
		return s.fail("write", u.key, err)
	})
}

func (u *upload) finish(ctx context.Context) (err error) {
	s, p := u.store, u.part
	if u.id == "" {
		_, err = s.core.PutObject(ctx, s.bucket, s.prefix+u.key, p.reader(), p.size, p.digest(), "", minio.PutObjectOptions{DisableContentSha256: true})
	} else {
		var parts []minio.CompletePart
		for _, sent := range u.sent {
			parts = append(parts, *sent)
		}
		_, err = s.core.CompleteMultipartUpload(ctx, s.bucket, s.prefix+u.key, u.id, parts, minio.PutObjectOptions{})
	}
	return s.fail("write", u.key, err)
}

// A part can be sent again after a failure, and the store checks it against its digest.
type part struct {
	spool  string
	memory []byte
	file   *os.File
	size   int64
	md5    hash.Hash
}

func newPart(spool string) *part { return &part{spool: spool, md5: md5.New()} }

func (p *part) write(data []byte) (n int, err error) {
	if p.file == nil && len(p.memory)+len(data) > maxInMemory {
		if p.file, err = os.CreateTemp(p.spool, ".part"); err != nil {
			return 0, err
		}
		_, err = p.file.Write(p.memory)
		if p.memory, err = nil, errors.Join(err, os.Remove(p.file.Name())); err != nil {
			return 0, err
		}
	}
	if p.file == nil {
		p.memory, n = append(p.memory, data...), len(data)
	} else {
		n, err = p.file.Write(data)
	}
	p.md5.Write(data[:n])
	p.size += int64(n)
	return n, err
}

func (p *part) reader() io.ReadSeeker {
	if p.file == nil {
		return bytes.NewReader(p.memory)
	}
	return io.NewSectionReader(p.file, 0, p.size)
}

func (p *part) digest() string { return base64.StdEncoding.EncodeToString(p.md5.Sum(nil)) }

func (p *part) close() {
	if p.file != nil {
		_ = p.file.Close()
	}
}
