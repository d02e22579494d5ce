package jobspec

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A decoder checks a tree against the format and builds the typed values. Its
// methods take nil for an absent value. They return the zero value for that and
// for a wrong one, so that decoding goes on and finds every problem.
type decoder struct {
	report
	opts Options
	// lenient turns errors into warnings; see beyondContract.
	lenient     bool
	comparisons int
}

// errorf reports a wrong value.
func (d *decoder) errorf(n *node, format string, args ...any) {
	d.add(n.at, n, d.lenient, fmt.Sprintf(format, args...))
}

// beyondContract runs checks of what the contract allows but Berth cannot use.
// In strict mode their errors are warnings.
func (d *decoder) beyondContract(check func()) {
	before := d.lenient
	d.lenient = d.opts.Strict
	check()
	d.lenient = before
}

// bend reports a breach of the contract that Berth accepts outside strict mode.
func (d *decoder) bend(at position, n *node, message string) {
	d.add(at, n, !d.opts.Strict, message)
}

// expect reports whether n is present and of kind k, and complains if it is of
// another.
func (d *decoder) expect(n *node, k kind) bool {
	if n != nil && n.kind != k {
		d.mismatch(n, k.String())
	}
	return n.is(k)
}

// mismatch reports that n is not what is wanted, without repeating its value.
func (d *decoder) mismatch(n *node, want string) {
	fix := ""
	switch {
	case n.kind == kindNull:
		fix = "; give a value or remove it"
	case strings.HasPrefix(want, "a string") && (n.kind == kindNumber || n.kind == kindBool):
		fix = "; put quotes around it"
	case want == kindBool.String():
		fix = "; write true or false, without quotes"
	case strings.HasPrefix(want, "a number") && n.kind == kindString && isJSONNumber(n.text):
		fix = "; remove the quotes"
	}
	d.errorf(n, "must be %s, not %s%s", want, n.kind, fix)
}

// object reports whether n is an object, and checks that it has the required
// keys and none but those and the optional ones. Spaces separate the keys.
func (d *decoder) object(n *node, required, optional string) bool {
	if !d.expect(n, kindObject) {
		return false
	}
	known := strings.Fields(required + " " + optional)
	var misspelt []string
	for _, child := range n.children {
		if slices.Contains(known, child.key) {
			continue
		}
		message := "unknown key"
		switch meant := d.nearest(child.key, known); {
		case meant != "":
			message += "; did you mean " + quote(meant) + "?"
			misspelt = append(misspelt, meant)
		case home(child.key) != "":
			message += " here; it belongs in " + home(child.key)
		case startsWithCurlyQuote(child.key):
			message += `; replace the smart quotes with straight quotes (")`
		case strings.HasPrefix(child.key, "x-"):
			message += "; keys of your own, such as those that hold YAML anchors, belong in meta"
		default:
			message += "; the keys here are " + strings.Join(known, ", ")
		}
		d.add(child.keyAt, child, d.lenient, message)
	}
	for key := range strings.FieldsSeq(required) {
		if n.get(key) == nil && !slices.Contains(misspelt, key) {
			d.errorf(absent(n, key), "missing; this key is required")
		}
	}
	return true
}

// absent returns a stand-in for a key that the object n lacks, to report on.
func absent(n *node, key string) *node { return &node{parent: n, key: key, at: n.at} }

// variant returns the "type" of an object whose other keys depend on it, or "".
func (d *decoder) variant(n *node, types ...string) string {
	if !d.expect(n, kindObject) {
		return ""
	}
	if n.get("type") == nil {
		d.errorf(absent(n, "type"), "missing; it must be one of %s", strings.Join(types, ", "))
	}
	return d.enum(n.get("type"), types...)
}

func (d *decoder) text(n *node) string {
	if !d.expect(n, kindString) {
		return ""
	}
	return n.text
}

func (d *decoder) enum(n *node, values ...string) string {
	if !d.expect(n, kindString) {
		return ""
	}
	if !slices.Contains(values, n.text) {
		d.errorf(n, "must be one of %s%s", strings.Join(values, ", "), d.didYouMean(n.text, values))
		return ""
	}
	return n.text
}

func (d *decoder) boolean(n *node) bool { return d.expect(n, kindBool) && n.text == "true" }

func (d *decoder) number(n *node) float64 {
	if !d.expect(n, kindNumber) {
		return 0
	}
	// The syntax is sound, and what is out of range becomes infinite.
	f, _ := strconv.ParseFloat(n.text, 64)
	return f
}

// integer returns a whole number from low to high.
func (d *decoder) integer(n *node, low, high int) int {
	if !d.expect(n, kindNumber) {
		return 0
	}
	f := d.number(n)
	if f != math.Trunc(f) || f < float64(low) || f > float64(high) {
		d.errorf(n, "must be a whole number from %d to %d", low, high)
		return 0
	}
	return int(f)
}

// usableInteger is integer for a field in which the contract takes any number.
func (d *decoder) usableInteger(n *node, low, high int) (i int) {
	if d.expect(n, kindNumber) {
		d.beyondContract(func() { i = d.integer(n, low, high) })
	}
	return i
}

func (d *decoder) list(n *node) []*node {
	if !d.expect(n, kindList) {
		return nil
	}
	return n.children
}

// members returns the members of an object whose keys are free.
func (d *decoder) members(n *node) []*node {
	if !d.expect(n, kindObject) {
		return nil
	}
	return n.children
}

// texts returns a list of strings, which is nil only if n is not a list.
func (d *decoder) texts(n *node) []string {
	if !d.expect(n, kindList) {
		return nil
	}
	texts := make([]string, len(n.children))
	for i, item := range n.children {
		texts[i] = d.text(item)
	}
	return texts
}

// textOrTexts is texts for a field that may also be one string, which convert
// turns into a list.
func (d *decoder) textOrTexts(n *node, convert func(string) []string) []string {
	switch {
	case n == nil || n.kind == kindList:
		return d.texts(n)
	case n.kind == kindString:
		return convert(n.text)
	}
	d.mismatch(n, "a string or a list of strings")
	return nil
}

func (d *decoder) textMap(n *node) map[string]string {
	if n.is(kindList) {
		d.errorf(n, `must be an object, not a list; write {"NAME": "value"}`)
		return nil
	}
	members := d.members(n)
	if len(members) == 0 {
		return nil
	}
	texts := make(map[string]string, len(members))
	for _, member := range members {
		texts[member.key] = d.text(member)
	}
	return texts
}
