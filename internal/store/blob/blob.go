// Package blob keeps what is too large for the database: finished logs, artifacts,
// uploads and imported images. A blob is there whole and durably, or not at all.
// The store is a directory, or an S3 bucket that several servers share.
package blob

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
	"time"
)

// A Store has blobs by key. A key is a path such as "logs/ID/0", whose first part
// says what owns it. No part starts with a dot, and no key is the directory of another.
type Store interface {
	// Put stores what content writes, in bounded memory, and replaces any blob of
	// that key. If content fails, nothing changes and its error is returned.
	Put(ctx context.Context, key string, content func(io.Writer) error) error
	// Open opens a blob, which can be read while ctx lasts. The error matches
	// fs.ErrNotExist if there is none. Reading may fail if the blob is replaced or
	// deleted meanwhile, but never mixes two versions.
	Open(ctx context.Context, key string) (*Blob, error)
	// List yields the blobs at any depth below a directory, in no promised order.
	// The empty directory is the whole store.
	List(ctx context.Context, dir string) iter.Seq2[Info, error]
	// Delete removes a blob, if it exists.
	Delete(ctx context.Context, key string) error
	// DeleteAll removes the blobs below a directory, if there are any.
	DeleteAll(ctx context.Context, dir string) error
	// Tidy frees what was left by Puts that a crash cut. None may be under way.
	Tidy(ctx context.Context) error
	// String says where the store is, without credentials.
	String() string
}

// Info describes a blob.
type Info struct {
	Key  string
	Size int64
	// Modified is the time of its Put by the store's clock, which may count whole seconds.
	Modified time.Time
}

// A Blob is open for reading. Reading straight on is cheap; a Seek may cost a request.
type Blob struct {
	io.ReadSeekCloser
	Info
	// Version differs between blobs that have had the same key and other contents.
	Version string
}

// PutBytes stores a small blob.
func PutBytes(ctx context.Context, s Store, key string, data []byte) error {
	return s.Put(ctx, key, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// ReadAll reads a small blob.
func ReadAll(ctx context.Context, s Store, key string) ([]byte, error) {
	b, err := s.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	return io.ReadAll(b)
}

func checkKey(key string) error {
	if !fs.ValidPath(key) || strings.Contains("/"+key, "/.") {
		return fmt.Errorf("%.200q is not the key of a blob: %w", key, fs.ErrInvalid)
	}
	return nil
}

// A contextWriter ends a long Put with its context.
type contextWriter struct {
	ctx context.Context
	w   io.Writer
}

func (c contextWriter) Write(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.w.Write(p)
}
