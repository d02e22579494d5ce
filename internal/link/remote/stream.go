package remote

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/hashicorp/yamux"
)

// A frame is a kind, a big-endian length of four bytes, and that many bytes.
const (
	frameMessage = 'm'
	frameData    = 'd'
	// frameEnd is empty, or holds a failure.
	frameEnd = 'e'

	headerSize = 5
	// maxMessage holds the largest plan.
	maxMessage = 64 << 20
	maxData    = 256 << 10
)

// A stream is one call's frames. One goroutine may read while another writes.
// It reads nothing ahead, so the connection can be put to another use after it.
type stream struct {
	conn net.Conn
	// limit bounds a message that is received.
	limit int

	header [headerSize]byte
	filled int // bytes of header that have been read
	unread int // bytes of the present data frame
	ended  error

	out []byte // frames that have not been written
}

func newStream(conn net.Conn) *stream { return &stream{conn: conn, limit: maxMessage} }

func (s *stream) queue(kind byte, payload []byte) {
	s.out = binary.BigEndian.AppendUint32(append(s.out, kind), uint32(len(payload)))
	s.out = append(s.out, payload...)
}

func (s *stream) flush() error {
	_, err := s.conn.Write(s.out)
	s.out = s.out[:0]
	return broken(err)
}

// put queues a message, which goes out with the next flush, Write or finish.
func put[T any](s *stream, message T) error {
	payload, err := json.Marshal(message)
	if err == nil && len(payload) > maxMessage {
		err = fmt.Errorf("a message of %d bytes is too large for the link", len(payload))
	}
	if err == nil {
		s.queue(frameMessage, payload)
	}
	return err
}

func send[T any](s *stream, message T) error {
	if err := put(s, message); err != nil {
		return err
	}
	return s.flush()
}

func (s *stream) Write(p []byte) (n int, err error) {
	for n < len(p) {
		size := min(len(p)-n, maxData)
		s.queue(frameData, p[n:n+size])
		if err := s.flush(); err != nil {
			return n, err
		}
		n += size
	}
	return n, nil
}

// finish says that nothing follows, because of cause if that is not nil.
func (s *stream) finish(cause error) error {
	var payload []byte
	if cause != nil {
		payload, _ = json.Marshal(newFailure(cause)) // it has only strings
	}
	s.queue(frameEnd, payload)
	return s.flush()
}

// abort ends blocked reads and writes, and tells the other side to give up.
func (s *stream) abort() {
	_ = s.conn.SetDeadline(time.Unix(1, 0))
	_ = s.conn.Close()
}

// peek returns the kind and length of the next frame, or what the stream ended
// with: io.EOF or a failure. It may be repeated after a timeout.
func (s *stream) peek() (kind byte, length int, err error) {
	if s.ended != nil {
		return 0, 0, s.ended
	}
	n, err := io.ReadFull(s.conn, s.header[s.filled:])
	if s.filled += n; err != nil {
		return 0, 0, broken(err)
	}
	kind, length = s.header[0], int(binary.BigEndian.Uint32(s.header[1:]))
	if kind != frameEnd {
		return kind, length, nil
	}
	s.ended = io.EOF
	if length > 0 {
		var f failure
		if s.ended = decode(s, length, &f); s.ended == nil {
			s.ended = &f
		}
	}
	return 0, 0, s.ended
}

// decode takes the frame that was peeked at. Memory grows only with what arrives.
func decode[T any](s *stream, length int, into *T) error {
	if length < 0 || length > s.limit {
		return errBroken
	}
	s.filled = 0
	payload := bytes.NewBuffer(make([]byte, 0, min(length, maxData)+bytes.MinRead))
	if _, err := io.CopyN(payload, s.conn, int64(length)); err != nil {
		return errBroken
	}
	if err := json.Unmarshal(payload.Bytes(), into); err != nil {
		return fmt.Errorf("the other end of the link sent a malformed message: %w", err)
	}
	return nil
}

// receive returns the next message, passing over data that has not been read.
func receive[T any](s *stream) (message T, err error) {
	if s.unread > 0 || s.atData() {
		if _, err := io.Copy(io.Discard, s); err != nil {
			return message, err
		}
	}
	kind, length, err := s.peek()
	if err != nil {
		return message, err
	}
	if kind != frameMessage {
		return message, errBroken
	}
	err = decode(s, length, &message)
	return message, err
}

func (s *stream) atData() bool {
	kind, _, err := s.peek()
	return err == nil && kind == frameData
}

// expect is receive for a message that must come.
func expect[T any](s *stream) (T, error) {
	message, err := receive[T](s)
	if errors.Is(err, io.EOF) {
		err = errBroken
	}
	return message, err
}

// Read returns data, and io.EOF at the next message or at a clean end.
func (s *stream) Read(p []byte) (int, error) {
	for s.unread == 0 {
		kind, length, err := s.peek()
		if err != nil {
			return 0, err
		}
		if kind != frameData {
			return 0, io.EOF
		}
		if length < 0 || length > maxData {
			return 0, errBroken
		}
		s.filled, s.unread = 0, length
	}
	n, err := s.conn.Read(p[:min(len(p), s.unread)])
	s.unread -= n
	return n, broken(err)
}

// awaitHangUp returns when the other side has closed the stream or the link is down.
func (s *stream) awaitHangUp() { _, _ = io.Copy(io.Discard, s.conn) }

func broken(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, yamux.ErrTimeout), errors.Is(err, os.ErrDeadlineExceeded):
		return os.ErrDeadlineExceeded
	}
	return errBroken
}
