package flow

import (
	"fmt"
	"strings"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

// hasLiterals reports whether any string in args has a literal.
func hasLiterals(args []byte) (found bool) {
	tree, _ := new(valueReader).parse(string(args))
	tree.eachString(nil, func(_ trail, s string) { found = found || hasLiteral(s) })
	return found
}

// instantiate expands a template and checks the outcome as if a file had held
// it. values may be nil if the template has no literal.
func (c *converter) instantiate(t *model.Template, values lookup) model.Action {
	whole, before := strings.TrimSuffix(c.prefix, "."), c.count
	tree, ok := new(valueReader).parse(string(t.Args))
	if !ok {
		c.refuse(whole, "the stored arguments are not valid JSON")
		return model.Action{}
	}
	e := &expander{converter: c, lookup: values}
	tree = e.args(tree)
	file := appendJSONString([]byte(`{"version":"0.1","ops":[{"id":"op","type":`), []byte(t.Type))
	file = append(tree.appendJSON(append(file, `,"args":`...)), "}]}"...)
	if e.tooLarge() || len(file) > jobspec.MaxSize {
		c.refuse(whole, fmt.Sprintf("too large once literals are replaced (the limits are %d MiB and %d values); pass large data through a volume",
			jobspec.MaxSize>>20, jobspec.MaxValues))
	}
	if c.count > before {
		return model.Action{}
	}

	def, problems := jobspec.Parse(file, jobspec.Options{})
	for _, p := range problems {
		if !p.Warning {
			c.refuse(whole+strings.TrimPrefix(p.Path, "ops[0].args"), "once literals are replaced: "+p.Message)
		}
	}
	if def == nil {
		return model.Action{}
	}
	return c.action(&def.Ops[0])
}
