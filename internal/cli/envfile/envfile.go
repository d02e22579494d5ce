// Package envfile reads secrets from files as people save them: files of NAME=VALUE
// lines, and files of one value. No error of its repeats any of a file's text.
package envfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const blanks = " \t"

// Parse returns the variables of an env file, of which the last of a name counts. It
// expands nothing, so a "$" stays. A name alone on its line is asked of lookup.
func Parse(data []byte, lookup func(string) (string, bool)) (map[string]string, error) {
	text, ok := Text(data)
	if !ok {
		return nil, errors.New("it is not text; save it as UTF-8")
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	variables := map[string]string{}
	for rest := text; ; {
		if rest = strings.TrimLeft(rest, blanks+"\n"); rest == "" {
			return variables, nil
		}
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		name, value, after, err := assignment(rest, lookup)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", 1+strings.Count(text[:len(text)-len(rest)], "\n"), err)
		}
		variables[name], rest = value, after
	}
}

// assignment reads the variable that text begins with.
func assignment(text string, lookup func(string) (string, bool)) (name, value, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\n")
	written, value, assigned := strings.Cut(line, "=")
	words := strings.Fields(written)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if len(words) != 1 || !isName(words[0]) {
		return "", "", "", errors.New("write NAME=VALUE, with quotes around a value of several lines")
	}
	name = words[0]
	if !assigned {
		if value, assigned = lookup(name); !assigned {
			err = errors.New(`it has no "=", and no variable of that name is set here`)
		}
		return name, value, rest, err
	}
	if start := strings.TrimLeft(value, blanks); start == "" || start[0] != '"' && start[0] != '\'' {
		return name, unquoted(value), rest, nil
	}
	value, rest, err = quoted(strings.TrimLeft(text[len(written)+1:], blanks))
	return name, value, rest, err
}

func isName(s string) bool {
	return !strings.HasPrefix(s, "-") && !strings.ContainsFunc(s, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_.-", r)
	})
}

// unquoted drops a comment, which needs a blank before it.
func unquoted(value string) string {
	value, _, _ = strings.Cut(value, " #")
	value, _, _ = strings.Cut(value, "\t#")
	return strings.Trim(value, blanks)
}

// quoted reads from an opening quote to the end of the closing quote's line. Only
// double quotes have escapes, and a backslash that begins none stays.
func quoted(text string) (value, rest string, err error) {
	const escapes, meanings = `nrt"\$`, "\n\r\t\"\\$"
	var out strings.Builder
	for i, quote := 1, text[0]; i < len(text); i++ {
		c := text[i]
		if c == quote {
			tail, rest, _ := strings.Cut(text[i+1:], "\n")
			if tail = strings.TrimLeft(tail, blanks); tail != "" && tail[0] != '#' {
				return "", "", errors.New(`text follows the value's closing quote; inside double quotes, write a quote as \"`)
			}
			return out.String(), rest, nil
		}
		if c == '\\' && quote == '"' && i+1 < len(text) {
			if e := strings.IndexByte(escapes, text[i+1]); e >= 0 {
				c, i = meanings[e], i+1
			}
		}
		out.WriteByte(c)
	}
	return "", "", errors.New("the value's quote is never closed")
}

// Value returns one line of text without the byte order mark and the line ends that
// an editor or echo has added, and anything else as it is.
func Value(data []byte) []byte {
	text, ok := Text(data)
	if line := strings.TrimRight(text, "\r\n"); ok && !strings.ContainsFunc(line, unicode.IsControl) {
		return []byte(line)
	}
	return data
}

// Text returns UTF-8, or UTF-16 with a byte order mark, as UTF-8 with none.
func Text(data []byte) (text string, ok bool) {
	var order binary.ByteOrder
	switch {
	case len(data)%2 != 0:
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	}
	if text = string(data); order != nil {
		// Without a zero byte it has no ASCII in it, and is more likely a random key.
		if bytes.IndexByte(data, 0) < 0 {
			return "", false
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	return strings.TrimPrefix(text, "\ufeff"), utf8.ValidString(text) && !strings.Contains(text, "\x00")
}
