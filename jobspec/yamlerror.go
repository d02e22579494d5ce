package jobspec

import (
	"fmt"
	"strconv"
	"strings"
)

// explainYAMLError turns an error of the YAML library, which is only text with
// at best a line number, into a position and a message with a likely fix.
func explainYAMLError(text string, err error) (position, string) {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if name, ok := strings.CutPrefix(cause, "unknown anchor '"); ok {
		// The name is not repeated: it may be a password that begins with *.
		offset := strings.Index(text, "*"+strings.TrimSuffix(name, "' referenced"))
		return locate(text, max(offset, 0)), "the alias has no anchor before it; put quotes around a value that begins with *"
	}

	at := fileStart()
	if place, rest, ok := strings.Cut(cause, ": "); ok {
		if line, err := strconv.ParseInt(strings.TrimPrefix(place, "line "), 10, 32); err == nil {
			at.line, cause = int32(line), rest
		}
	}
	if strings.Contains(cause, "exceeded max depth") {
		return at, fmt.Sprintf("values are nested deeper than the limit of %d levels", MaxDepth)
	}
	// The library counts from zero in the errors of its parser, which point at
	// where the enclosing value begins, and from one in those of its scanner.
	structural := false
	for _, wanted := range []string{"key", "'-' indicator", "',' or", "node content", "<document start>"} {
		structural = structural || strings.HasPrefix(cause, "did not find expected "+wanted)
	}
	if structural && strings.HasPrefix(err.Error(), "yaml: line ") {
		at.line++
	}

	line := lineAt(text, at.line)
	content := strings.TrimLeft(line, " ")
	at.column += int32(len(line) - len(content))
	fix := "check the indentation and the quotes from this line on"
	switch {
	case strings.HasPrefix(strings.TrimSpace(text), "```"):
		fix = "remove the Markdown fence around the definition"
	case strings.HasPrefix(content, "\t") || strings.Contains(cause, "tab character"):
		fix = "indent with spaces, not tabs"
	case strings.Contains(lineAt(text, at.line-1)+line, "\u00a0"):
		fix = "replace the no-break spaces (U+00A0) here or on the line before with plain ones"
	case strings.ContainsAny(line, "“”‘’"):
		fix = `replace the smart quotes with straight quotes (")`
	case strings.Contains(cause, "cannot start any token"):
		fix = "put quotes around a value that begins with %, @ or `"
	case strings.Contains(cause, "mapping values are not allowed"):
		fix = `check the indentation, and put quotes around a value that contains ": "`
	case strings.Contains(cause, "escape"):
		fix = "put text with backslashes in single quotes"
	}
	return at, "invalid YAML: " + cause + "; " + fix
}

func lineAt(text string, number int32) string {
	for line := range strings.Lines(text) {
		if number--; number == 0 {
			return line
		}
	}
	return ""
}
