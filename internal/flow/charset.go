package flow

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Patterns and lines are matched as UTF-16 units, one to a rune. A surrogate is
// not a valid rune, so the units from there on are moved up, keeping their order.
const (
	firstSurrogate = 0xd800
	unitShift      = 0x800
	lastUnit       = 0xffff + unitShift
)

func unit(u rune) rune {
	if u >= firstSurrogate {
		return u + unitShift
	}
	return u
}

// appendUnits decodes UTF-8, with U+FFFD for each byte that is not.
func appendUnits(units []rune, text []byte) []rune {
	for _, c := range string(text) {
		if c > 0xffff {
			var high rune
			high, c = utf16.EncodeRune(c)
			units = append(units, unit(high))
		}
		units = append(units, unit(c))
	}
	return units
}

// unitsToString undoes appendUnits. Half a character becomes U+FFFD.
func unitsToString(units []rune) string {
	plain := make([]uint16, len(units))
	for i, u := range units {
		if u >= firstSurrogate {
			u -= unitShift
		}
		plain[i] = uint16(u)
	}
	return string(utf16.Decode(plain))
}

// A charset is a list of inclusive ranges of units.
type charset [][2]rune

func lineEnds() charset { return charset{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}} }

// shorthand returns the set of \d, \s, \w or their capitals, or nil.
func shorthand(letter rune) charset {
	switch letter {
	case 'd':
		return charset{{'0', '9'}}
	case 'w':
		return charset{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}
	case 's':
		return charset{
			{'\t', '\r'}, {' ', ' '}, {0xa0, 0xa0}, {0x1680, 0x1680}, {0x2000, 0x200a}, {0x2028, 0x2029},
			{0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}, {unit(0xfeff), unit(0xfeff)},
		}
	case 'D', 'S', 'W':
		return shorthand(unicode.ToLower(letter)).complement()
	}
	return nil
}

func (s charset) complement() charset {
	slices.SortFunc(s, func(a, b [2]rune) int { return cmp.Compare(a[0], b[0]) })
	rest := charset{}
	var next rune
	for _, r := range s {
		if r[0] > next {
			rest = append(rest, [2]rune{next, r[0] - 1})
		}
		next = max(next, r[1]+1)
	}
	if next <= lastUnit {
		rest = append(rest, [2]rune{next, lastUnit})
	}
	return rest
}

// class reads what follows a "[".
func (t *translator) class() charset {
	negated := t.take("^")
	var set charset
	for !t.take("]") {
		if len(t.rest) == 0 {
			t.fail("a [ has no ]")
			return nil
		}
		from, single := t.classAtom()
		if t.peek(0) != '-' || t.peek(1) == ']' || t.peek(1) < 0 {
			set = append(set, from...)
			continue
		}
		t.next()
		switch to, alsoSingle := t.classAtom(); {
		case !single || !alsoSingle:
			set = append(append(append(set, from...), [2]rune{'-', '-'}), to...)
		case from[0][0] > to[0][0]:
			t.fail("a range in [] runs backwards")
		default:
			set = append(set, [2]rune{from[0][0], to[0][0]})
		}
	}
	if negated {
		return set.complement()
	}
	return set
}

func (t *translator) classAtom() (set charset, single bool) {
	c := t.next()
	if c == '\\' {
		if set, c = t.characterEscape(true); set != nil {
			return set, false
		}
	}
	return charset{{c, c}}, true
}

// characterEscape reads what follows a backslash, and returns a set or one unit.
func (t *translator) characterEscape(inClass bool) (charset, rune) {
	if t.peek(0) == 'c' {
		if c := t.peek(1); isASCIILetter(c) || inClass && (isDigit(c) || c == '_') {
			t.rest = t.rest[2:]
			return nil, c % 32
		}
		return nil, '\\'
	}
	c := t.next()
	if i := strings.IndexRune("bfnrtv", c); i >= 0 {
		return nil, rune("\b\f\n\r\t\v"[i])
	}
	switch {
	case c < 0:
		t.fail(`\ at end of pattern`)
	case c == 'k' && t.named:
		t.fail(`\k cannot stand in []`)
	case c == 'x':
		c = t.hex(2, c)
	case c == 'u':
		c = t.hex(4, c)
	case '0' <= c && c <= '7':
		c -= '0'
		for i := 0; i < 2 && c < 0o40 && '0' <= t.peek(0) && t.peek(0) <= '7'; i++ {
			c = 8*c + t.next() - '0'
		}
	default:
		return shorthand(c), c
	}
	return nil, c
}

// hex reads a unit of so many digits. Without them, the escape is its letter.
func (t *translator) hex(digits int, letter rune) rune {
	if len(t.rest) < digits {
		return letter
	}
	u, err := strconv.ParseUint(string(t.rest[:digits]), 16, 16)
	if err != nil {
		return letter
	}
	t.rest = t.rest[digits:]
	return unit(rune(u))
}

func (t *translator) writeClass(set charset) {
	if len(set) == 0 {
		// No line holds a rune beyond the units.
		set = charset{{lastUnit + 1, lastUnit + 1}}
	}
	t.write("[")
	for _, r := range set {
		t.writeUnit(r[0])
		if r[1] > r[0] {
			t.write("-")
			t.writeUnit(r[1])
		}
	}
	t.write("]")
}

func (t *translator) writeUnit(u rune) {
	if u > 0xffff || isASCIILetter(u) {
		t.out = utf8.AppendRune(t.out, u)
	} else {
		t.out = fmt.Appendf(t.out, `\u%04x`, u)
	}
}
