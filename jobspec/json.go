package jobspec

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A jsonReader builds a tree from JSON. It exists because encoding/json gives no
// positions and stops at the first fault. This one reads on past comments,
// trailing commas and duplicate keys. Its methods return false at any other.
type jsonReader struct {
	builder
	// rest is the unread text, which begins at the position at.
	rest string
	at   position
}

func readJSON(text string, r *report) *node {
	j := &jsonReader{builder: builder{report: r}, rest: text, at: fileStart()}
	root := &node{}
	if !j.value(root, 0) {
		return nil
	}
	switch j.skipSpace(); {
	case j.rest == "":
		return root
	case j.rest[0] == '{':
		j.fileError(j.at, "a second JSON document begins here; a file holds one job definition")
	default:
		j.fileError(j.at, "text follows the end of the definition; look for a closing bracket too many")
	}
	return nil
}

func (j *jsonReader) advance(n int) {
	j.at = j.at.after(j.rest[:n])
	j.rest = j.rest[n:]
}

// take consumes c if it comes next.
func (j *jsonReader) take(c byte) bool {
	if j.rest == "" || j.rest[0] != c {
		return false
	}
	j.advance(1)
	return true
}

func (j *jsonReader) skipSpace() {
	for {
		j.advance(len(j.rest) - len(strings.TrimLeft(j.rest, " \t\n")))
		end := "\n"
		if strings.HasPrefix(j.rest, "/*") {
			end = "*/"
		} else if !strings.HasPrefix(j.rest, "//") && !strings.HasPrefix(j.rest, "#") {
			return
		}
		j.fileError(j.at, "JSON has no comments; remove this one, or write the file in YAML")
		_, after, _ := strings.Cut(j.rest, end)
		j.advance(len(j.rest) - len(after))
	}
}

// unexpected reports what stands in the place of want. It does not repeat the
// text, which may be part of a secret.
func (j *jsonReader) unexpected(n *node, want string) bool {
	message := "expected " + want
	switch c, _ := utf8.DecodeRuneInString(j.rest); {
	case j.rest == "":
		message = "the file ends early; " + message
	case startsWithCurlyQuote(j.rest):
		message = `smart quotes are not JSON; replace them with straight quotes (")`
	case c == '\'':
		message = `single quotes are not JSON; use double quotes (")`
	case unicode.IsSpace(c) || unicode.In(c, unicode.Cf, unicode.Cc):
		message = fmt.Sprintf("an invisible character (%U) is here; delete it or type a plain space", c)
	}
	j.add(j.at, n, false, message)
	return false
}

func (j *jsonReader) value(n *node, depth int) (ok bool) {
	j.skipSpace()
	n.at = j.at
	switch {
	case !j.admit(n.at, depth):
		return false
	case j.take('{'):
		n.kind = kindObject
		ok = j.children(n, '}', depth)
		j.dropDuplicates(n)
	case j.take('['):
		n.kind = kindList
		ok = j.children(n, ']', depth)
	case strings.HasPrefix(j.rest, `"`):
		n.kind = kindString
		n.text, ok = j.quoted(n)
	default:
		ok = j.word(n)
	}
	return ok
}

func (j *jsonReader) children(n *node, closer byte, depth int) bool {
	if j.skipSpace(); j.take(closer) {
		return true
	}
	for {
		child := &node{parent: n, index: int32(len(n.children))}
		if n.kind == kindObject && !j.key(child) || !j.value(child, depth+1) {
			return false
		}
		n.children = append(n.children, child)

		if j.skipSpace(); j.take(closer) {
			return true
		}
		comma := j.at
		if !j.take(',') {
			return j.unexpected(n, fmt.Sprintf("a comma, or the %c that closes the bracket on line %d", closer, n.at.line))
		}
		if j.skipSpace(); j.take(closer) {
			j.add(comma, n, false, fmt.Sprintf("JSON allows no trailing comma before %c; remove it", closer))
			return true
		}
	}
}

func (j *jsonReader) key(n *node) (ok bool) {
	n.keyAt = j.at
	if !strings.HasPrefix(j.rest, `"`) {
		return j.unexpected(n.parent, "a key in double quotes")
	}
	if n.key, ok = j.quoted(n.parent); !ok {
		return false
	}
	j.skipSpace()
	return j.take(':') || j.unexpected(n.parent, "a colon after the key")
}

// quoted reads the string that comes next. Its faults are laid to n.
func (j *jsonReader) quoted(n *node) (string, bool) {
	fail := func(offset int, message string) (string, bool) {
		j.add(j.at.after(j.rest[:offset]), n, false, message)
		return "", false
	}
	escaped := false
	for i := 1; i < len(j.rest) && j.rest[i] != '\n'; i++ {
		switch c := j.rest[i]; {
		case c == '"':
			text := j.rest[1:i]
			if escaped && json.Unmarshal([]byte(j.rest[:i+1]), &text) != nil {
				return fail(0, `\u needs four hexadecimal digits; write a backslash as \\`)
			}
			j.advance(i + 1)
			return text, true
		case c == '\\':
			if i++; i < len(j.rest) && strings.IndexByte(`"\/bfnrtu`, j.rest[i]) < 0 {
				return fail(i-1, `JSON has no such escape; write a backslash as \\`)
			}
			escaped = true
		case c < ' ':
			return fail(i, `a tab or control character is inside the string; write it as an escape, such as \t`)
		}
	}
	return fail(0, `the string is not closed on its line; end it with a straight quote ("), and write a line break as \n`)
}

// word reads a number, true, false or null.
func (j *jsonReader) word(n *node) bool {
	end := strings.IndexAny(j.rest, " \t\n,]}/#")
	if end < 0 {
		end = len(j.rest)
	}
	switch n.text = j.rest[:end]; n.text {
	case "true", "false":
		n.kind = kindBool
	case "null":
		n.kind = kindNull
	default:
		if !isJSONNumber(n.text) {
			return j.unexpected(n, "a value: text in double quotes, a number, true, false, a list or an object")
		}
		n.kind = kindNumber
	}
	j.advance(end)
	return true
}

func isJSONNumber(s string) bool {
	return s != "" && (s[0] == '-' || isDigits(s[:1])) && json.Valid([]byte(s))
}
