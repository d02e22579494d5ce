package flow

import (
	"bufio"
	"bytes"
	"fmt"
	"iter"
	"time"
	"unicode/utf8"

	"github.com/berth/berth/internal/model"
)

// A LogSource yields the log of a task from its start to its present end.
type LogSource func(task int) iter.Seq2[model.LogChunk, error]

// streamNames are the format's names for the streams.
var streamNames = [...]string{model.Stdin: "stdin", model.Stdout: "stdout", model.Stderr: "stderr", model.NodeErr: "nodeerr"}

// maxRecord bounds the text of a log record. A longer line takes several.
const maxRecord = 64 << 10

// A recordWriter writes logs as the JSON records of a flow state, one to a line
// of the log. A record bears the time at which its last byte was written.
type recordWriter struct {
	out     *bufio.Writer
	streams [len(streamNames)]recordStream
	// started is set once the current log has a record.
	started bool
	buf     []byte
	err     error
}

type recordStream struct {
	partial []byte
	// tail is the JSON that ends a record of the stream's latest chunk.
	tail []byte
}

func (s *recordStream) setTime(t time.Time) {
	s.tail = t.UTC().AppendFormat(append(s.tail[:0], `,"timestamp":"`...), "2006-01-02T15:04:05.000000000Z")
	s.tail = append(s.tail, `"}`...)
}

func (w *recordWriter) writeLog(chunks iter.Seq2[model.LogChunk, error]) error {
	w.started = false
	for chunk, err := range chunks {
		if err != nil {
			return err
		}
		if int(chunk.Stream) >= len(w.streams) {
			return fmt.Errorf("unknown stream %d", chunk.Stream)
		}
		if chunk.Cut > 0 {
			w.flushPartials()
			w.streams[model.NodeErr].setTime(chunk.Time)
			w.record(model.NodeErr, fmt.Appendf(nil, "[berth: %s of the log were cut here]\n", model.FormatBytes(chunk.Cut)))
		}
		if w.writeChunk(chunk); w.err != nil {
			return w.err
		}
	}
	w.flushPartials()
	return w.err
}

func (w *recordWriter) writeChunk(chunk model.LogChunk) {
	s := &w.streams[chunk.Stream]
	s.setTime(chunk.Time)
	for data := chunk.Data; len(data) > 0; {
		piece := data[:min(len(data), maxRecord-len(s.partial))]
		end := bytes.IndexByte(piece, '\n') + 1
		if end > 0 {
			piece = piece[:end]
		}
		data = data[len(piece):]
		if end > 0 && len(s.partial) == 0 {
			w.record(chunk.Stream, piece)
			continue
		}
		s.partial = append(s.partial, piece...)
		if end > 0 || len(s.partial) == maxRecord {
			whole := wholeRunes(s.partial)
			w.record(chunk.Stream, s.partial[:whole])
			s.partial = append(s.partial[:0], s.partial[whole:]...)
		}
	}
}

// wholeRunes returns the length of text less an unfinished character at its end.
func wholeRunes(text []byte) int {
	for i := len(text) - 1; i >= 0 && i > len(text)-utf8.UTFMax; i-- {
		if utf8.RuneStart(text[i]) && !utf8.FullRune(text[i:]) {
			return i
		}
	}
	return len(text)
}

func (w *recordWriter) flushPartials() {
	for i := range w.streams {
		if s := &w.streams[i]; len(s.partial) > 0 {
			w.record(model.Stream(i), s.partial)
			s.partial = s.partial[:0]
		}
	}
}

func (w *recordWriter) record(stream model.Stream, text []byte) {
	b := w.buf[:0]
	if w.started {
		b = append(b, ',')
	}
	b = append(append(append(b, `{"type":"`...), streamNames[stream]...), `","log":`...)
	b = append(appendJSONString(b, text), w.streams[stream].tail...)
	_, w.err = w.out.Write(b)
	w.buf, w.started = b, true
}

// appendJSONString quotes text, with U+FFFD for each byte that is not UTF-8.
// Unlike encoding/json it does not allocate, which counts with millions of lines.
func appendJSONString(b, text []byte) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	done := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c >= utf8.RuneSelf {
			if _, size := utf8.DecodeRune(text[i:]); size > 1 {
				i += size - 1
				continue
			}
		} else if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		b, done = append(b, text[done:i]...), i+1
		switch {
		case c == '\n':
			b = append(b, `\n`...)
		case c == '\t':
			b = append(b, `\t`...)
		case c < ' ':
			b = append(b, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		case c < utf8.RuneSelf:
			b = append(b, '\\', c)
		default:
			b = utf8.AppendRune(b, utf8.RuneError)
		}
	}
	return append(append(b, text[done:]...), '"')
}
