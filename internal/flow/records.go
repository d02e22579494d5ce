package flow

import (
	"bufio"
	"iter"
	"time"
	"unicode/utf8"

	"github.com/berth/berth/internal/model"
)

// A LogSource yields the log of a task from its start to its present end.
type LogSource func(task int) iter.Seq2[model.LogChunk, error]

// streamNames are the format's names for the streams.
var streamNames = [...]string{model.Stdin: "stdin", model.Stdout: "stdout", model.Stderr: "stderr", model.NodeErr: "nodeerr"}

// A recordWriter writes logs as the JSON records of a flow state, one to a line
// of the log.
type recordWriter struct {
	out   *bufio.Writer
	lines Lines
	// started is set once the current log has a record.
	started bool
	// tail is the JSON that ends a record of the time at.
	at        time.Time
	tail, buf []byte
}

func (w *recordWriter) writeLog(chunks iter.Seq2[model.LogChunk, error]) error {
	w.started, w.lines.Emit = false, w.record
	for chunk, err := range chunks {
		if err == nil {
			err = w.lines.Add(chunk)
		}
		if err != nil {
			return err
		}
	}
	return w.lines.Flush()
}

func (w *recordWriter) record(stream model.Stream, at time.Time, text []byte) error {
	if w.tail == nil || !at.Equal(w.at) {
		w.at, w.tail = at, at.UTC().AppendFormat(append(w.tail[:0], `,"timestamp":"`...), "2006-01-02T15:04:05.000000000Z")
		w.tail = append(w.tail, `"}`...)
	}
	b := w.buf[:0]
	if w.started {
		b = append(b, ',')
	}
	b = append(append(append(b, `{"type":"`...), streamNames[stream]...), `","log":`...)
	w.buf, w.started = append(appendJSONString(b, text), w.tail...), true
	_, err := w.out.Write(w.buf)
	return err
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
