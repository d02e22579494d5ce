package jobspec

import (
	"maps"
	"slices"
	"strings"
)

// references are the things that the literals of a file can name.
type references struct {
	*graph
	// results holds the sorted result names of each op.
	results [][]string
	// variables is sorted.
	variables []string
}

// checkLiterals warns of literals that will fail their op when it starts.
func (d *decoder) checkLiterals(g *graph, variables map[string]string) {
	refs := &references{graph: g, results: make([][]string, len(g.ops))}
	refs.variables = slices.AppendSeq(slices.Collect(maps.Keys(variables)), maps.Keys(d.opts.Variables))
	slices.Sort(refs.variables)
	for i, op := range g.ops {
		for _, r := range op.Results {
			refs.results[i] = append(refs.results[i], r.Name)
		}
		slices.Sort(refs.results[i])
	}
	for i, op := range g.nodes {
		if args := op.get("args"); args != nil {
			args.eachString(func(n *node) { d.checkString(n, &g.ops[i], refs) })
		}
	}
}

func (d *decoder) checkString(n *node, in *Op, refs *references) {
	globals := 0
	for l := range Literals(n.text) {
		if l.Op != "" {
			d.checkOpLiteral(n, l, in, refs)
			continue
		}
		globals++
		if _, ok := slices.BinarySearch(refs.variables, l.Name); l.Kind == LiteralVariable && !ok {
			d.warnf(n, "the variable %s is not in global.variables, so this op fails unless --var gives it%s",
				quote(l.Name), d.didYouMean(l.Name, refs.variables))
		}
	}
	if strings.Count(n.text, "%%global") > globals {
		d.warnf(n, "text that begins like a global literal is none, and stays as it is; "+
			"after global. comes job, host, project, frps_address or variables.NAME")
	}
}

func (d *decoder) checkOpLiteral(n *node, l Literal, in *Op, refs *references) {
	if id := dottedID(l); id != "" {
		if _, ok := refs.index[id]; ok {
			d.errorf(n, "a literal cannot name the op %s, as its id has a dot; rename the op", quote(id))
			return
		}
	}
	i, known := refs.index[l.Op]
	if !known {
		d.warnf(n, "a literal names the unknown op %s, so this op will fail%s", quote(l.Op), d.didYouMean(l.Op, refs.ids))
		return
	}
	_, declared := slices.BinarySearch(refs.results[i], l.Name)
	switch group := refs.ops[i].Execution.Group; {
	case l.Kind == LiteralUnknown:
		d.warnf(n, "a literal asks for %s of an op, so this op will fail; an op has results.NAME, host, endpoint.PORT and deployment_endpoint", quote(l.Name))
	case l.Kind != LiteralResult:
	case !declared:
		d.warnf(n, "the op %s declares no result %s, so this op will fail%s", quote(l.Op), quote(l.Name), d.didYouMean(l.Name, refs.results[i]))
	case l.Op == in.ID || group != "" && group == in.Execution.Group:
		d.warnf(n, "the results of %s exist only once it has ended; move this op to a later group", quote(l.Op))
	}
}

// dottedID returns the id that l would name if ids could have dots, or "".
func dottedID(l Literal) string {
	if l.Kind != LiteralUnknown {
		return ""
	}
	for _, field := range []string{".results.", ".endpoint.", ".host.", ".deployment_endpoint."} {
		if i := strings.LastIndex(l.Name+".", field); i >= 0 {
			return l.Op + "." + l.Name[:i]
		}
	}
	return ""
}
