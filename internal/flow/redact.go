package flow

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

const (
	redacted = "[redacted]"
	// A credential of such a length is also hidden wherever it is repeated. A shorter
	// one turns up by chance, and a longer one would make the search slow.
	minRepeated, maxRepeated = 8, 512
	// maxSearched bounds the bytes that each of the two searches reads, and so their
	// time. A string that would go over is hidden whole.
	maxSearched = 256 << 10
)

// Redact returns a job file as JSON, less its credentials: the fields that hold
// one, whatever else is named like one, the users and queries of URLs, and the
// variables that any of those refer to.
func Redact(file []byte) ([]byte, error) {
	text, err := jobspec.ToJSON(file)
	if err != nil {
		return nil, err
	}
	root, ok := new(valueReader).parse(string(text))
	if !ok {
		return nil, errors.New("the definition has too many values")
	}
	r := newRedactor()
	r.walk(&root, nil, false)
	if global := root.get("global"); global != nil && global.get("variables") != nil {
		r.hideVariables(global.get("variables"))
	}
	r.hideRepeats(&root)
	return root.appendJSON(nil), nil
}

// NewVariableRedactor returns a function that hides, as Redact would, what looks like
// a credential among variables.
func NewVariableRedactor() func([]model.Variable) []model.Variable {
	r := newRedactor()
	return func(variables []model.Variable) []model.Variable {
		shown := slices.Clone(variables)
		for i, v := range shown {
			if shown[i].Value = r.hideInText(v.Name, v.Value); r.name.MatchString(v.Name) {
				shown[i].Value = r.hide(v.Value)
			}
		}
		return shown
	}
}

type redactor struct {
	// name matches the name of a credential, and option an argument that one follows.
	name, option *regexp.Regexp
	inText       []textRule
	// values are what has been hidden, and variables the names that it referred to.
	values, variables map[string]bool
	searched          int
}

// maySearch counts text as searched, if it is within the bound.
func (r *redactor) maySearch(text string) bool {
	if r.searched+len(text) > maxSearched {
		return false
	}
	r.searched += len(text)
	return true
}

// A textRule finds a credential inside a string, as the last group of its pattern
// that took part. Patterns are slow, so one is tried only on text that has its hint.
type textRule struct {
	hint    string
	pattern *regexp.Regexp
}

func newRedactor() *redactor {
	const (
		word = `(?:secret[a-z]*|passw[a-z]*|pass(?:phrase)?|pwd|token|keys?|auth(?:orization)?|cred(?:ential)?s?|cookie|dsn|signature)`
		name = word + `(?:[0-9_-][\w-]*)?`
		text = `(?:"([^"]*)"|'([^']*)'|([^\s"';&|-][^\s"';&|]*))`
	)
	r := &redactor{
		name:   regexp.MustCompile(`(?i)` + word + `(?:$|[^a-z])`),
		option: regexp.MustCompile(`(?i)^--[\w-]*` + name + `$`),
		values: map[string]bool{}, variables: map[string]bool{},
	}
	add := func(hint, pattern string) {
		r.inText = append(r.inText, textRule{hint, regexp.MustCompile(`(?i)` + pattern)})
	}
	add("://", `://([^\s/?#"']+)@`)
	add("://", `://[^\s?"']*\?([^\s"']+)`)
	add("bearer ", `\bBearer +([^\s"']+)`)
	add("basic ", `\bAuthorization: *Basic +([^\s"']+)`)
	add("=", name+`=`+text)
	add("--", `--[\w-]*`+name+` +`+text)
	add(`"`, name+`\\?" *: *\\?"([^"\\]+)`)
	return r
}

// walk redacts v, which is below the keys of path. With secret it hides all of it.
func (r *redactor) walk(v *value, path []string, secret bool) {
	switch {
	case slices.Equal(path, []string{"ops", "results"}), slices.Equal(path, []string{"meta", "berth"}):
		// Their keys are the user's names for results and ops.
	case v.kind == stringValue && secret:
		v.text = r.hide(v.text)
	case v.kind == stringValue:
		v.text = r.hideInText(v.key, v.text)
	case v.kind == scalarValue:
		if secret && !slices.Contains([]string{"true", "false", "null"}, v.text) {
			v.kind, v.text = stringValue, r.hide(v.text)
		}
	case v.kind == objectValue:
		for i := range v.children {
			key := v.children[i].key
			// A marker's variable has members of its own, which may be credentials.
			r.walk(&v.children[i], append(path, key), secret || r.name.MatchString(key) || key == "__spread__" || key == "__pairs__")
		}
	default:
		afterOption := false
		for i := range v.children {
			item := &v.children[i]
			isValue := afterOption && !strings.HasPrefix(item.text, "--")
			afterOption = r.option.MatchString(item.text)
			r.walk(item, path, secret || isValue)
		}
	}
}

// hide returns what stands for a credential. A lone literal only refers to one.
func (r *redactor) hide(text string) string {
	isReference := false
	for l := range jobspec.Literals(text) {
		if l.Kind == jobspec.LiteralVariable {
			r.variables[l.Name] = true
		}
		isReference = l.Start == 0 && l.End == len(text)
	}
	if text == "" || text == redacted || isReference {
		return text
	}
	if len(text) >= minRepeated && len(text) <= maxRepeated {
		r.values[text] = true
	}
	return redacted
}

func (r *redactor) hideInText(key, text string) string {
	if address, query, ok := strings.Cut(text, "?"); ok && (key == "url" || key == "endpoint" || key == "path") {
		text = address + "?" + r.hide(query)
	}
	lower := strings.ToLower(text)
	rules := slices.DeleteFunc(slices.Clone(r.inText), func(rule textRule) bool { return !strings.Contains(lower, rule.hint) })
	if len(rules) > 0 && !r.maySearch(text) {
		return r.hide(text)
	}
	for _, rule := range rules {
		var out strings.Builder
		done := 0
		for _, match := range rule.pattern.FindAllStringSubmatchIndex(text, -1) {
			for match[len(match)-1] < 0 {
				match = match[:len(match)-2]
			}
			start, end := match[len(match)-2], match[len(match)-1]
			out.WriteString(text[done:start] + r.hide(text[start:end]))
			done = end
		}
		text = out.String() + text[done:]
	}
	return text
}

func (r *redactor) hideVariables(variables *value) {
	for i := range variables.children {
		if v := &variables.children[i]; r.variables[v.key] {
			v.text = r.hide(v.text)
		}
	}
}

// hideRepeats looks where free text stands: a credential that happens to equal
// an op's type or id would be given away by hiding those.
func (r *redactor) hideRepeats(root *value) {
	if len(r.values) == 0 {
		return
	}
	r.searched = 0
	var pairs []string
	longestFirst := func(a, b string) int { return len(b) - len(a) }
	for _, secret := range slices.SortedFunc(maps.Keys(r.values), longestFirst) {
		pairs = append(pairs, secret, redacted)
	}
	replacer := strings.NewReplacer(pairs...)
	var visit func(v *value, free bool)
	visit = func(v *value, free bool) {
		switch {
		case !free || v.kind != stringValue || v.text == redacted || len(v.text) < minRepeated:
		case r.maySearch(v.text):
			v.text = replacer.Replace(v.text)
		default:
			v.text = redacted
		}
		for i := range v.children {
			child := &v.children[i]
			visit(child, free || slices.Contains([]string{"cmd", "entrypoint", "env", "variables", "headers", "body", "meta"}, child.key))
		}
	}
	visit(root, false)
}
