package logs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/internal/logframe"
	"github.com/berth/berth/internal/model"
)

// A Reader reads one log once.
type Reader struct {
	dir     string
	decoder *logframe.Decoder
	hold    *os.File // nil unless lossless
	segment *os.File
	start   int64 // of segment; -1 before the first
	// written is signalled when the log may have grown. It is nil unless the
	// reader follows.
	written <-chan struct{}
	unwatch func()
}

// Open returns a reader of the log in dir. A lossless one holds the writer back
// from now until it is closed. The error is model.ErrLogGone if there is no log.
func (w *Watcher) Open(dir string, request model.LogRequest) (*Reader, error) {
	r := &Reader{dir: dir, start: -1, decoder: logframe.NewDecoder(strings.NewReader(""), request.Offset)}
	var err error
	if request.Lossless {
		if r.hold, err = openHold(dir); err == nil {
			err = holdFrom(r.hold, request.Offset)
		}
	}
	if request.Follow && err == nil {
		r.written, r.unwatch, err = w.watch(dir)
	}
	if err != nil {
		r.Close()
		return nil, gone(err)
	}
	return r, nil
}

// Close releases the reader's hold.
func (r *Reader) Close() {
	if r.unwatch != nil {
		r.unwatch()
	}
	_, _ = r.hold.Close(), r.segment.Close() // either may be nil
}

// Each calls use with each chunk until it returns false or the log is read. The
// error is model.ErrLogGone if the log was removed meanwhile.
func (r *Reader) Each(ctx context.Context, use func(model.LogChunk) bool) error {
	// Without follow, the read ends with what is there now: a fast writer could
	// otherwise stay ahead for ever.
	last := int64(-1)
	for ctx.Err() == nil {
		// What is known before the segment is read is true of all that it held.
		starts, ended, err := r.survey()
		if err != nil {
			return gone(err)
		}
		if last < 0 && len(starts) > 0 {
			last = starts[len(starts)-1]
		}
		if more, err := r.drain(use); err != nil || !more {
			return err
		}
		if r.written == nil && r.start >= last {
			return nil
		}
		if len(starts) > 0 && starts[len(starts)-1] > r.start {
			if err := r.advance(starts); err != nil {
				return err
			}
			continue
		}
		if ended || r.written == nil {
			return nil
		}
		select {
		case <-r.written:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (r *Reader) survey() (starts []int64, ended bool, err error) {
	_, err = os.Lstat(filepath.Join(r.dir, endFile))
	ended = err == nil
	if starts, err = listSegments(r.dir); err == nil {
		// A log is moved before it is deleted, so this proves the list whole.
		_, err = os.Lstat(r.dir)
	}
	return starts, ended, err
}

func (r *Reader) drain(use func(model.LogChunk) bool) (more bool, err error) {
	for {
		chunk, err := r.decoder.Next()
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		if err != nil || !use(chunk) {
			return false, err
		}
	}
}

// advance moves to the segment that has the next byte or, after a cut, to the
// first one beyond. If that has just been dropped it stays where it is.
func (r *Reader) advance(starts []int64) error {
	offset := r.decoder.Offset()
	first, _ := slices.BinarySearch(starts, r.start+1)
	beyond, _ := slices.BinarySearch(starts, offset+1)
	candidates := []int64{starts[max(first, beyond-1)]}
	if offset > r.start {
		// A listing can miss a file that was made while it ran.
		candidates = []int64{offset, candidates[0]}
	}
	for _, start := range candidates {
		segment, err := os.Open(segmentPath(r.dir, start))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		_ = r.segment.Close()
		r.segment, r.start = segment, start
		r.decoder.Continue(segment)
		if r.hold != nil {
			return holdFrom(r.hold, offset)
		}
		break
	}
	return nil
}

func gone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return model.ErrLogGone
	}
	return err
}
