package flow

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/berth/berth/jobspec"
)

type valueKind uint8

const (
	// scalarValue is a number, a boolean or null.
	scalarValue valueKind = iota
	stringValue
	listValue
	objectValue
)

// A value is JSON that keeps the order of its keys and the digits of its numbers.
type value struct {
	kind valueKind
	// key is set in a member of an object.
	key string
	// text is a string's value, or a scalar's JSON.
	text     string
	children []value
}

func newString(s string) value { return value{kind: stringValue, text: s} }

// A valueReader parses JSON. All that one reads counts against the limit on the
// values of a job file.
type valueReader struct{ values int }

func (r *valueReader) parse(text string) (value, bool) {
	if !json.Valid([]byte(text)) {
		return value{}, false
	}
	tokens := json.NewDecoder(strings.NewReader(text))
	tokens.UseNumber()
	return r.read(tokens)
}

func (r *valueReader) exhausted() bool { return r.values > jobspec.MaxValues }

// read drops the errors of tokens, whose text is known to be valid.
func (r *valueReader) read(tokens *json.Decoder) (value, bool) {
	if r.values++; r.exhausted() {
		return value{}, false
	}
	token, _ := tokens.Token()
	switch t := token.(type) {
	case string:
		return newString(t), true
	case json.Number:
		return value{text: string(t)}, true
	case bool:
		return value{text: strconv.FormatBool(t)}, true
	case nil:
		return value{text: "null"}, true
	}

	v := value{kind: listValue}
	if token == json.Delim('{') {
		v.kind = objectValue
	}
	for tokens.More() {
		var key string
		if v.kind == objectValue {
			token, _ = tokens.Token()
			key, _ = token.(string)
		}
		child, ok := r.read(tokens)
		if !ok {
			return value{}, false
		}
		child.key = key
		v.children = append(v.children, child)
	}
	_, _ = tokens.Token()
	return v, true
}

// get returns the member of that key, or nil.
func (v value) get(key string) *value {
	for i := range v.children {
		if v.kind == objectValue && v.children[i].key == key {
			return &v.children[i]
		}
	}
	return nil
}

// asString returns v as it is written where only text can stand.
func (v value) asString() value {
	switch {
	case v.kind == stringValue:
	case v.text == "null":
		v.text = ""
	default:
		v.text = string(v.appendJSON(nil))
	}
	return value{kind: stringValue, key: v.key, text: v.text}
}

func (v value) appendJSON(b []byte) []byte {
	switch v.kind {
	case scalarValue:
		return append(b, v.text...)
	case stringValue:
		return appendJSONString(b, []byte(v.text))
	}
	brackets := "[]"
	if v.kind == objectValue {
		brackets = "{}"
	}
	b = append(b, brackets[0])
	for i, child := range v.children {
		if i > 0 {
			b = append(b, ',')
		}
		if v.kind == objectValue {
			b = append(appendJSONString(b, []byte(child.key)), ':')
		}
		b = child.appendJSON(b)
	}
	return append(b, brackets[1])
}

// A trail is the way from an op's args to a value in them. It is turned into
// text only for a message.
type trail []step

// A step leads to the member key, or to an item of a list if index is not negative.
type step struct {
	key   string
	index int
}

func (t trail) to(parent value, child int) trail {
	if parent.kind == listValue {
		return append(t, step{index: child})
	}
	return append(t, step{key: parent.children[child].key, index: -1})
}

func (t trail) String() string {
	var b []byte
	for _, s := range t {
		if s.index < 0 {
			b = append(b, member(s.key)...)
		} else {
			b = append(strconv.AppendInt(append(b, '['), int64(s.index), 10), ']')
		}
	}
	return string(bytes.TrimPrefix(b, []byte(".")))
}

// eachString visits the strings in and below v, which is at the end of at.
func (v value) eachString(at trail, visit func(at trail, s string)) {
	if v.kind == stringValue {
		visit(at, v.text)
	}
	for i, child := range v.children {
		child.eachString(at.to(v, i), visit)
	}
}
