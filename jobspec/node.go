package jobspec

import (
	"fmt"
	"strconv"
	"strings"
)

type kind uint8

const (
	kindNull kind = iota
	kindBool
	kindNumber
	kindString
	kindList
	kindObject
)

func (k kind) String() string {
	return [...]string{"null", "a boolean", "a number", "a string", "a list", "an object"}[k]
}

// A node is a value of the file with its place there. JSON and YAML both become
// nodes, so that one set of checks serves them.
type node struct {
	kind kind
	// text is the value of a string, and the JSON of any other scalar.
	text     string
	children []*node
	at       position

	parent *node
	// key and keyAt are set in a member of an object, and index in an item of a list.
	key   string
	keyAt position
	index int32
}

// is reports whether n is present and of kind k.
func (n *node) is(k kind) bool { return n != nil && n.kind == k }

// get returns the member of that key, or nil if n is nil or has none.
func (n *node) get(key string) *node {
	if n.is(kindObject) {
		for _, child := range n.children {
			if child.key == key {
				return child
			}
		}
	}
	return nil
}

// items returns the items of a list. Any other value is a list of itself.
func (n *node) items() []*node {
	switch {
	case n == nil:
		return nil
	case n.kind == kindList:
		return n.children
	}
	return []*node{n}
}

// eachString visits the string values in and below n.
func (n *node) eachString(visit func(*node)) {
	if n.kind == kindString {
		visit(n)
	}
	for _, child := range n.children {
		child.eachString(visit)
	}
}

func (n *node) path() string {
	if n == nil || n.parent == nil {
		return ""
	}
	above := n.parent.path()
	switch {
	case n.parent.kind == kindList:
		return fmt.Sprintf("%s[%d]", above, n.index)
	case !isName(n.key) || strings.Contains(n.key, ".") || len(n.key) > maxQuoted:
		// What follows "=" or ":" is likely a value that slipped into its key.
		name := n.key
		if i := strings.IndexAny(name, "=:"); i >= 0 {
			name = name[:i+1] + "…"
		}
		return above + "[" + quote(name) + "]"
	case above == "":
		return n.key
	}
	return above + "." + n.key
}

// maxQuoted bounds the bytes of the file that a message repeats in one place.
const maxQuoted = 80

func quote(s string) string {
	if len(s) > maxQuoted {
		s = strings.ToValidUTF8(s[:maxQuoted], "") + "…"
	}
	return strconv.Quote(s)
}

func (n *node) appendJSON(b []byte) []byte {
	switch n.kind {
	case kindString:
		return appendJSONString(b, n.text)
	case kindList, kindObject:
		brackets := "[]"
		if n.kind == kindObject {
			brackets = "{}"
		}
		b = append(b, brackets[0])
		for i, child := range n.children {
			if i > 0 {
				b = append(b, ',')
			}
			if n.kind == kindObject {
				b = append(appendJSONString(b, child.key), ':')
			}
			b = child.appendJSON(b)
		}
		return append(b, brackets[1])
	}
	return append(b, n.text...)
}

// appendJSONString escapes no more than it must, so that the JSON of a value is
// about as long as its text in the file.
func appendJSONString(b []byte, s string) []byte {
	b = append(b, '"')
	for i := range len(s) {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c == '\n':
			b = append(b, `\n`...)
		case c == '\t':
			b = append(b, `\t`...)
		case c < ' ':
			b = fmt.Appendf(b, `\u%04x`, c)
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}

// A builder holds a tree within the limits while a reader makes it.
type builder struct {
	*report
	values int
}

// admit counts one more value, inside depth others. If that passes a limit it
// reports the error and returns false.
func (b *builder) admit(at position, depth int) bool {
	b.values++
	switch {
	case depth > MaxDepth:
		b.fileError(at, fmt.Sprintf("values are nested deeper than the limit of %d levels", MaxDepth))
	case b.values > MaxValues:
		b.fileError(at, fmt.Sprintf("the file has more than the limit of %d values, with any YAML aliases expanded; split the job", MaxValues))
	default:
		return true
	}
	return false
}

// dropDuplicates reports and removes the members of n that repeat a key.
func (b *builder) dropDuplicates(n *node) {
	first := make(map[string]*node, len(n.children))
	kept := n.children[:0]
	for _, child := range n.children {
		if earlier, ok := first[child.key]; ok {
			b.add(child.keyAt, child, false, fmt.Sprintf("duplicate key, first given on line %d; keep only one", earlier.keyAt.line))
			continue
		}
		first[child.key] = child
		kept = append(kept, child)
	}
	n.children = kept
}
