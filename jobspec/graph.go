package jobspec

import (
	"strings"
)

// A graph is a file's ops with their places in the file, indexed by id.
type graph struct {
	ops   []Op
	nodes []*node
	ids   []string
	index map[string]int
}

// An edge is an item of depends_on that names another op of the same group.
type edge struct {
	to int
	at *node
}

// graph indexes the ops and checks their ids and dependencies.
func (d *decoder) graph(ops []Op, nodes []*node) *graph {
	g := &graph{ops: ops, nodes: nodes, index: make(map[string]int, len(ops))}
	for i, op := range ops {
		id := nodes[i].get("id")
		if !id.is(kindString) {
			continue
		}
		if first, taken := g.index[op.ID]; taken {
			d.errorf(id, "duplicate id %s, first used by ops[%d]; give each op its own", quote(op.ID), first)
			continue
		}
		g.index[op.ID] = i
		g.ids = append(g.ids, op.ID)
	}
	edges := make([][]edge, len(ops))
	for i := range ops {
		edges[i] = d.edges(g, i)
	}
	d.checkCycles(g, edges)
	return g
}

func (d *decoder) edges(g *graph, from int) []edge {
	var edges []edge
	op := &g.ops[from]
	for _, n := range g.nodes[from].get("execution").get("depends_on").items() {
		if n.kind != kindString {
			continue
		}
		switch to, known := g.index[n.text]; {
		case !known:
			d.errorf(n, "no op has the id %s%s", quote(n.text), d.didYouMean(n.text, g.ids))
		case n.text == op.ID:
			d.errorf(n, "an op cannot depend on itself")
		case g.ops[to].Execution.Group != op.Execution.Group:
			d.errorf(n, "%s is in %s and this op is in %s; give both one group, or drop the dependency, since groups already run in order",
				quote(n.text), describeGroup(&g.ops[to]), describeGroup(op))
		default:
			edges = append(edges, edge{to, n})
		}
	}
	return edges
}

func describeGroup(op *Op) string {
	if op.Execution.Group == "" {
		return "no group"
	}
	return "group " + quote(op.Execution.Group)
}

// checkCycles reports each dependency that closes a cycle.
func (d *decoder) checkCycles(g *graph, edges [][]edge) {
	var trail []int
	// place is 0 before an op is visited, its length of trail during, and -1 after.
	place := make([]int, len(edges))
	var visit func(op int)
	visit = func(op int) {
		trail = append(trail, op)
		place[op] = len(trail)
		for _, e := range edges[op] {
			if place[e.to] == 0 {
				visit(e.to)
			} else if place[e.to] > 0 {
				d.errorf(e.at, "dependency cycle: %s; remove one of these dependencies", g.describeCycle(trail[place[e.to]-1:]))
			}
		}
		trail, place[op] = trail[:len(trail)-1], -1
	}
	for op := range edges {
		if place[op] == 0 {
			visit(op)
		}
	}
}

func (g *graph) describeCycle(cycle []int) string {
	const shown = 6
	var steps []string
	for _, op := range cycle[:min(len(cycle), shown)] {
		steps = append(steps, quote(g.ops[op].ID))
	}
	if len(cycle) > shown {
		steps = append(steps, "…")
	}
	return strings.Join(append(steps, steps[0]), " → ")
}
