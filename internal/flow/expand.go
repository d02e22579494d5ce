package flow

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/jobspec"
)

const (
	spreadMarker = "__spread__"
	pairsMarker  = "__pairs__"
	removeMarker = "__remove-if-empty__"
)

// A lookup returns the elements that a literal stands for. Only a result has
// more or fewer than one.
type lookup func(jobspec.Literal) ([]string, error)

// An expander replaces the literals and markers in an op's args. It makes one
// pass and never looks inside what it has put in, since a container chose that.
type expander struct {
	*converter
	lookup lookup
	reader valueReader
	// inserted counts the bytes that literals have brought in.
	inserted int
}

// mayExpand is false for args that surely hold no literal or marker.
func mayExpand(args []byte) bool {
	return bytes.Contains(args, []byte("%%")) || bytes.Contains(args, []byte(`"__`))
}

func hasLiteral(s string) bool {
	for range jobspec.Literals(s) {
		return true
	}
	return false
}

func isOneLiteral(s string) bool {
	for l := range jobspec.Literals(s) {
		return l.Start == 0 && l.End == len(s)
	}
	return false
}

func (e *expander) tooLarge() bool { return e.inserted > jobspec.MaxSize || e.reader.exhausted() }

// elements returns what a string stands for: the elements of a literal that is
// all of it, and otherwise the one string with its literals replaced.
func (e *expander) elements(at trail, s string) []string {
	var b strings.Builder
	done := 0
	for l := range jobspec.Literals(s) {
		if e.tooLarge() {
			return nil
		}
		elements, err := e.lookup(l)
		if err != nil {
			e.refuseField(at.String(), fmt.Sprintf("cannot replace %s: %v", clip(s[l.Start:l.End]), err))
		}
		for _, element := range elements {
			e.inserted += len(element) + 1
		}
		if l.End-l.Start == len(s) {
			return elements
		}
		b.WriteString(s[done:l.Start])
		b.WriteString(strings.Join(elements, " "))
		done = l.End
	}
	return []string{b.String() + s[done:]}
}

// structure returns text as the object or list that it encodes, or as a string.
func (e *expander) structure(text string) value {
	if t := strings.TrimSpace(text); strings.HasPrefix(t, "[") || strings.HasPrefix(t, "{") {
		if v, ok := e.reader.parse(t); ok {
			return v
		}
	}
	return newString(text)
}

// args expands an op's args, in which a few fields can take a list or an object
// from a literal. Everywhere else a literal gives text.
func (e *expander) args(args value) value {
	out := value{kind: objectValue}
	for i, field := range args.children {
		at, keep := trail(nil).to(args, i), true
		var v value
		switch field.key {
		case "cmd", "entrypoint", "aliases":
			v, keep = e.words(at, field)
		case "expose":
			v = e.expose(at, field)
		default:
			v = e.value(at, field)
		}
		if v.key = field.key; keep {
			out.children = append(out.children, v)
		}
	}
	return out
}

func (e *expander) value(at trail, v value) value {
	switch v.kind {
	case stringValue:
		return newString(strings.Join(e.elements(at, v.text), " "))
	case objectValue:
		return e.object(at, v)
	case listValue:
		out := value{kind: listValue}
		for i, item := range v.children {
			out.children = append(out.children, e.item(at.to(v, i), item)...)
		}
		return out
	}
	return v
}

// item returns what takes the place of one item of a list.
func (e *expander) item(at trail, v value) []value {
	if v.kind != stringValue || !isOneLiteral(v.text) {
		return []value{e.value(at, v)}
	}
	var items []value
	for _, element := range e.elements(at, v.text) {
		switch parsed := e.structure(element); {
		case parsed.kind == listValue:
			items = append(items, parsed.children...)
		case at[0].key == "expose":
			items = append(items, parsed)
		default:
			items = append(items, newString(element))
		}
	}
	return items
}

// words expands a field that is a string or a list of strings. keep is false if
// the field is to be removed.
func (e *expander) words(at trail, v value) (out value, keep bool) {
	marked := false
	if v.kind == stringValue && isOneLiteral(v.text) {
		elements := e.elements(at, v.text)
		out = newString(strings.Join(elements, " "))
		if len(elements) == 1 {
			if parsed := e.structure(out.text); parsed.kind == listValue {
				out = parsed
			}
		}
	} else {
		written := len(v.children)
		v.children = slices.DeleteFunc(v.children, func(item value) bool { return item.text == removeMarker })
		marked = len(v.children) < written
		out = e.value(at, v)
	}
	for i, item := range out.children {
		out.children[i] = item.asString()
	}
	return out, !marked || len(out.children) > 0
}

// expose returns a list, however the field was written.
func (e *expander) expose(at trail, v value) value {
	if v.kind != listValue {
		v = value{kind: listValue, children: []value{v}}
	}
	out := value{kind: listValue}
	for i, item := range v.children {
		if item.get(spreadMarker) != nil {
			out.children = append(out.children, e.spreadItems(at.to(v, i), item)...)
		} else {
			out.children = append(out.children, e.item(at.to(v, i), item)...)
		}
	}
	// A result is text, so the port 9000 arrives as "9000".
	for i := range out.children {
		port := &out.children[i]
		if inner := port.get("port"); inner != nil {
			port = inner
		}
		if digits := strings.TrimLeft(strings.TrimSpace(port.text), "0"); digits != "" && strings.Trim(digits, "0123456789") == "" {
			port.kind, port.text = scalarValue, digits
		}
	}
	return out
}
