package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// A download is given up when this many connections in a row each brought
// less than minProgress bytes.
const (
	maxAttempts = 3
	minProgress = 1 << 20
)

// A download is a response body that resumes when its connection breaks.
type download struct {
	ctx      context.Context
	repo     *Repository
	path     string
	body     io.ReadCloser
	offset   int64 // bytes delivered
	start    int64 // the offset at which body began
	failures int
	err      error
}

func (r *Repository) download(ctx context.Context, path string) (io.ReadCloser, error) {
	d := &download{ctx: ctx, repo: r, path: path}
	if err := d.connect(); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *download) connect() error {
	var header http.Header
	if d.offset > 0 {
		header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", d.offset)}}
	}
	resp, err := d.repo.do(d.ctx, http.MethodGet, d.path, header)
	if err != nil {
		return err
	}
	if resp.StatusCode == http.StatusOK { // from the start, whatever was asked
		if _, err := io.CopyN(io.Discard, resp.Body, d.offset); err != nil {
			resp.Body.Close()
			return d.repo.explain(networkError{err})
		}
	}
	d.body, d.start = resp.Body, d.offset
	return nil
}

func (d *download) Read(p []byte) (n int, err error) {
	for n == 0 && d.err == nil && len(p) > 0 {
		n, d.err = d.body.Read(p)
		d.offset += int64(n)
		if d.err != nil && !errors.Is(d.err, io.EOF) {
			d.err = d.resume(d.err)
		}
	}
	return n, d.err
}

func (d *download) resume(cause error) error {
	d.body.Close()
	if errors.Is(d.ctx.Err(), context.Canceled) {
		return d.ctx.Err()
	}
	if d.offset-d.start >= minProgress {
		d.failures = 0
	}
	if d.failures++; d.failures >= maxAttempts {
		return d.repo.explain(cause)
	}
	return d.connect()
}

func (d *download) Close() error { return d.body.Close() }
