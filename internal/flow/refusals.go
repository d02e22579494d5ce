package flow

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxListed bounds the refusals in one error, and the warnings of one job.
const maxListed = 1000

// refusals gathers the reasons why something cannot run, so that a user sees
// them all at once. They name fields and never repeat values that may be secret.
type refusals struct {
	lines []string
	count int
}

func (r *refusals) refuse(path, message string) {
	if r.count++; r.count <= maxListed {
		r.lines = append(r.lines, path+": "+message)
	}
}

func (r *refusals) err() error {
	if r.count == 0 {
		return nil
	}
	text := strings.Join(r.lines, "\n")
	if r.count > maxListed {
		text += fmt.Sprintf("\n%d more are not listed", r.count-maxListed)
	}
	return errors.New(text)
}

// maxQuoted bounds the bytes of a user's text that a message repeats.
const maxQuoted = 80

func clip(s string) string {
	if len(s) > maxQuoted {
		return strings.ToValidUTF8(s[:maxQuoted], "") + "…"
	}
	return s
}

func quote(s string) string { return strconv.Quote(clip(s)) }

// member returns the step of a path that leads to a key.
func member(key string) string {
	if len(key) <= maxQuoted && onlyOf(key, "_-") {
		return "." + key
	}
	// What follows "=" is likely a value that slipped into its key.
	if name, _, found := strings.Cut(key, "="); found {
		key = name + "=…"
	}
	return "[" + quote(key) + "]"
}

// onlyOf reports whether s is one or more ASCII letters, digits and marks.
func onlyOf(s, marks string) bool {
	return s != "" && !strings.ContainsFunc(s, func(c rune) bool {
		return !isASCIILetter(c) && !isDigit(c) && !strings.ContainsRune(marks, c)
	})
}

func isASCIILetter(c rune) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }

func isDigit(c rune) bool { return '0' <= c && c <= '9' }
