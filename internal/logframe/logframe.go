// Package logframe is the stored form of a task's log, on a node and on the
// server. A frame is a little-endian header (offset: 8 bytes, Unix nanoseconds:
// 8, stream: 1, length: 4) followed by the data. Output that was dropped shows
// as a gap between offsets.
package logframe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/berth/berth/internal/model"
)

const (
	// HeaderSize is what a frame adds to its data.
	HeaderSize = 21
	// MaxData bounds the data of one frame.
	MaxData = 256 << 10

	firstRead = 4 << 10
)

// Append adds the frame of a chunk to buf.
func Append(buf []byte, c model.LogChunk) []byte {
	buf = binary.LittleEndian.AppendUint64(buf, uint64(c.Offset))
	buf = binary.LittleEndian.AppendUint64(buf, uint64(c.Time.UnixNano()))
	buf = append(buf, byte(c.Stream))
	buf = binary.LittleEndian.AppendUint32(buf, uint32(len(c.Data)))
	return append(buf, c.Data...)
}

// A Decoder reads frames from a source that may still grow.
type Decoder struct {
	source io.Reader
	// next is the offset of the first byte that has not been returned.
	next   int64
	buf    []byte
	unread []byte
}

// NewDecoder returns a decoder of the log from offset on.
func NewDecoder(source io.Reader, offset int64) *Decoder {
	return &Decoder{source: source, next: offset}
}

// Continue goes on with another source, dropping any partial frame.
func (d *Decoder) Continue(source io.Reader) {
	d.source, d.unread = source, nil
}

// Offset returns the offset that follows the last chunk.
func (d *Decoder) Offset() int64 { return d.next }

// Next returns the next chunk, or io.EOF if no whole frame is there yet. It may
// be called again after io.EOF.
func (d *Decoder) Next() (model.LogChunk, error) {
	for {
		if err := d.fill(HeaderSize); err != nil {
			return model.LogChunk{}, err
		}
		length := int(binary.LittleEndian.Uint32(d.unread[17:]))
		if length > MaxData {
			return model.LogChunk{}, fmt.Errorf("log is damaged after offset %d", d.next)
		}
		if err := d.fill(HeaderSize + length); err != nil {
			return model.LogChunk{}, err
		}
		c := model.LogChunk{
			Offset: int64(binary.LittleEndian.Uint64(d.unread)),
			Time:   time.Unix(0, int64(binary.LittleEndian.Uint64(d.unread[8:]))),
			Stream: model.Stream(d.unread[16]),
			Data:   d.unread[HeaderSize : HeaderSize+length],
		}
		d.unread = d.unread[HeaderSize+length:]
		switch {
		case c.End() <= d.next:
			continue
		case c.Offset < d.next:
			c.Data, c.Offset = c.Data[d.next-c.Offset:], d.next
		default:
			c.Cut = c.Offset - d.next
		}
		d.next = c.End()
		return c, nil
	}
}

// fill reads until n bytes are unread. The buffer grows with the frames, since
// a job may have thousands of quiet logs open.
func (d *Decoder) fill(n int) error {
	if len(d.unread) >= n {
		return nil
	}
	d.buf = slices.Grow(append(d.buf[:0], d.unread...), max(n, firstRead))
	got, err := io.ReadAtLeast(d.source, d.buf[len(d.buf):cap(d.buf)], n-len(d.buf))
	d.unread = d.buf[:len(d.buf)+got]
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return io.EOF
	}
	return err
}
