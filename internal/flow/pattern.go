package flow

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits of a pattern. Compiling cannot be timed out, and its cost grows
// steeply with nested groups.
const (
	maxPattern    = 16 << 10
	maxGroups     = 256
	maxGroupDepth = 16
)

// A pattern is a JavaScript regular expression, rewritten for regexp2.
//
// The ECMAScript mode of regexp2 matches as JavaScript does, but it reads more
// syntax (inline flags, atomic groups, class subtraction), and it counts code
// points where JavaScript counts UTF-16 units. So the pattern is parsed here, by
// the grammar of ECMA-262 Annex B, and written in a subset with one meaning.
type pattern struct {
	// expr matches text that has been through appendUnits.
	expr string
	// needle is in every line that matches. It may be empty.
	needle string
}

// A patternError begins as JavaScript's would, since it becomes a result.
type patternError struct{ source, reason string }

func (e *patternError) Error() string {
	return "SyntaxError: Invalid regular expression: /" + clip(e.source) + "/: " + e.reason
}

// A translator is a recursive-descent parser that writes as it reads. After its
// first fault it sees no more input.
type translator struct {
	rest  []rune
	out   []byte
	fault string
	// groups holds the name, if any, of each capture group.
	groups []string
	named  bool
	depth  int
}

// translate rewrites source. "*" stands for the whole line.
func translate(source string) (pattern, error) {
	if source == "*" {
		source = "[^]*"
	}
	if len(source) > maxPattern {
		return pattern{}, &patternError{source, fmt.Sprintf("longer than the limit of %d KiB", maxPattern>>10)}
	}
	t := &translator{rest: appendUnits(nil, []byte(source))}
	t.findGroups()
	needle := t.disjunction()
	if len(t.rest) > 0 {
		t.fail("a ) has no (")
	}
	if t.fault != "" {
		return pattern{}, &patternError{source, t.fault}
	}
	return pattern{expr: string(t.out), needle: needle}, nil
}

func (t *translator) fail(reason string) { t.fault, t.rest = cmp.Or(t.fault, reason), nil }

func (t *translator) write(s string) { t.out = append(t.out, s...) }

// peek returns the unit i places ahead, or -1 past the end.
func (t *translator) peek(i int) rune {
	if i >= len(t.rest) {
		return -1
	}
	return t.rest[i]
}

// take consumes the ASCII text s if it comes next.
func (t *translator) take(s string) bool {
	for i := range len(s) {
		if t.peek(i) != rune(s[i]) {
			return false
		}
	}
	t.rest = t.rest[len(s):]
	return true
}

func (t *translator) next() rune {
	c := t.peek(0)
	t.rest = t.rest[min(1, len(t.rest)):]
	return c
}

// findGroups looks ahead, because what \2 and \k mean hangs on later groups.
func (t *translator) findGroups() {
	scan := &translator{rest: t.rest}
	for inClass := false; len(scan.rest) > 0; {
		switch c := scan.next(); {
		case c == '\\':
			scan.next()
		case c == '[' || c == ']':
			inClass = c == '['
		case c != '(' || inClass:
		case scan.peek(0) != '?':
			t.groups = append(t.groups, "")
		case scan.take("?<") && scan.peek(0) != '=' && scan.peek(0) != '!':
			name := scan.groupName()
			if name != "" && slices.Contains(t.groups, name) {
				t.fail("two groups have one name")
			}
			t.groups, t.named = append(t.groups, name), true
		}
		if len(t.groups) > maxGroups {
			t.fail(fmt.Sprintf("more than the limit of %d capture groups", maxGroups))
			return
		}
	}
}

// groupName reads a name and its closing ">".
func (t *translator) groupName() string {
	end := slices.Index(t.rest, '>')
	name := unitsToString(t.rest[:max(end, 0)])
	valid := name != ""
	for i, c := range name {
		valid = valid && (c == '_' || c == '$' || unicode.IsLetter(c) || i > 0 && unicode.In(c, unicode.Nd, unicode.Mn, unicode.Mc))
	}
	if !valid {
		t.fail("a group's name must be an identifier between < and >")
		return ""
	}
	t.rest = t.rest[end+1:]
	return name
}

// disjunction reads up to an unmatched ")" and returns its needle.
func (t *translator) disjunction() string {
	needle := t.alternative()
	for t.take("|") {
		t.write("|")
		t.alternative()
		needle = ""
	}
	return needle
}

// alternative returns the longest text that it is sure to need.
func (t *translator) alternative() (needle string) {
	var run []byte
	offer := func(s string) {
		if len(s) > len(needle) {
			needle = s
		}
	}
	for len(t.rest) > 0 && t.peek(0) != '|' && t.peek(0) != ')' {
		a := t.atom()
		least, repeated := t.quantifier()
		if repeated && a.assertion {
			t.fail("nothing to repeat")
		}
		// Beyond ASCII a unit may be half a character, or stand for a broken byte.
		plain := a.isChar && a.char < utf8.RuneSelf
		if plain && least > 0 {
			run = append(run, byte(a.char))
		}
		if !plain || repeated {
			offer(string(run))
			run = run[:0]
		}
		if least > 0 {
			offer(a.needle)
		}
	}
	offer(string(run))
	return needle
}

// An atom is what a quantifier may follow.
type atom struct {
	isChar bool
	char   rune
	// assertion is set for the kinds that cannot be repeated.
	assertion bool
	needle    string
}

func (t *translator) atom() atom {
	if _, repeated := t.quantifier(); repeated {
		t.fail("nothing to repeat")
		return atom{}
	}
	switch c := t.next(); c {
	case '^', '$':
		t.write(string(c))
		return atom{assertion: true}
	case '.':
		t.writeClass(lineEnds().complement())
	case '[':
		t.writeClass(t.class())
	case '(':
		return t.group()
	case '\\':
		return t.escape()
	default:
		return t.char(c)
	}
	return atom{}
}

func (t *translator) char(c rune) atom {
	t.writeUnit(c)
	return atom{isChar: true, char: c}
}

func (t *translator) group() (a atom) {
	opener := "("
	for _, o := range [...]string{"?:", "?=", "?!", "?<=", "?<!"} {
		if opener == "(" && t.take(o) {
			opener += o
		}
	}
	if opener == "(" && t.take("?<") {
		t.groupName()
	} else if opener == "(" && t.peek(0) == '?' {
		t.fail("unknown kind of group; flags such as (?i) are not supported")
	}
	if t.depth++; t.depth > maxGroupDepth {
		t.fail(fmt.Sprintf("groups are nested deeper than the limit of %d", maxGroupDepth))
	}
	t.write(opener)
	if needle := t.disjunction(); !strings.HasSuffix(opener, "!") {
		a.needle = needle
	}
	if !t.take(")") {
		t.fail("a ( has no )")
	}
	t.depth--
	t.write(")")
	a.assertion = strings.HasPrefix(opener, "(?<")
	return a
}

// escape reads what follows a backslash outside a class.
func (t *translator) escape() atom {
	switch c := t.peek(0); {
	case c == 'b' || c == 'B':
		t.write(`\` + string(t.next()))
		return atom{assertion: true}
	case t.named && t.take("k"):
		group := -1
		if t.take("<") {
			group = slices.Index(t.groups, t.groupName())
		}
		if group < 0 {
			t.fail(`\k names no group`)
		}
		return t.backreference(group + 1)
	case '1' <= c && c <= '9':
		before := t.rest
		if group, _ := t.number(); group <= len(t.groups) {
			return t.backreference(group)
		}
		t.rest = before
	}
	set, c := t.characterEscape(false)
	if set == nil {
		return t.char(c)
	}
	t.writeClass(set)
	return atom{}
}

func (t *translator) backreference(group int) atom {
	t.write(`(?:\` + strconv.Itoa(group) + `)`)
	return atom{}
}

// quantifier reads one if it comes next. It returns the least count of the atom
// before, which is 1 if there is none.
func (t *translator) quantifier() (least int, found bool) {
	switch c := t.peek(0); c {
	case '*', '?':
		t.write(string(t.next()))
	case '+':
		t.write(string(t.next()))
		least = 1
	default:
		if least, found = t.braces(); !found {
			return 1, false
		}
	}
	if t.take("?") {
		t.write("?")
	}
	return least, true
}

// braces reads {n}, {n,} or {n,m}. Any other brace is a plain character.
func (t *translator) braces() (least int, found bool) {
	before := t.rest
	if !t.take("{") {
		return 0, false
	}
	least, found = t.number()
	most, bounded := least, true
	if t.take(",") {
		most, bounded = t.number()
	}
	switch {
	case !found || !t.take("}"):
		t.rest = before
		return 0, false
	case !bounded:
		t.out = fmt.Appendf(t.out, "{%d,}", least)
	case most < least:
		t.fail("the counts in {} are out of order")
	default:
		t.out = fmt.Appendf(t.out, "{%d,%d}", least, most)
	}
	return least, true
}

// number reads decimal digits. It stops growing beyond the length of any line.
func (t *translator) number() (n int, found bool) {
	for isDigit(t.peek(0)) {
		n, found = min(10*n+int(t.next()-'0'), 2*maxResultLine), true
	}
	return n, found
}
