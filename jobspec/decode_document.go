package jobspec

import (
	"slices"
	"strings"
)

func (d *decoder) definition(n *node) *Definition {
	if !d.isDefinition(n) {
		return nil
	}
	d.object(n, "version ops", "type meta global logistics deployment_id")
	d.text(n.get("type"))
	def := &Definition{
		Version:      d.text(n.get("version")),
		Global:       d.global(n.get("global")),
		Logistics:    d.logistics(n.get("logistics")),
		DeploymentID: d.text(n.get("deployment_id")),
	}
	opNodes := d.list(n.get("ops"))
	if len(opNodes) > MaxOps {
		d.errorf(n.get("ops"), "%d ops are more than the limit of %d; split the job", len(opNodes), MaxOps)
		return nil
	}
	for _, op := range opNodes {
		def.Ops = append(def.Ops, d.op(op))
	}
	g := d.graph(def.Ops, opNodes)
	d.checkLiterals(g, def.Global.Variables)
	def.Meta = d.meta(n.get("meta"), g)
	return def
}

// isDefinition turns away a document that is something else, with one message
// in place of one for each of its keys.
func (d *decoder) isDefinition(n *node) bool {
	if n.kind != kindObject {
		d.errorf(n, `a job definition is an object with "version" and "ops", but this file holds %s`, n.kind)
		return false
	}
	if n.get("ops") != nil {
		return true
	}
	for _, child := range n.children {
		if fold(child.key) == "jobdefinition" {
			d.add(child.keyAt, child, false, "the job definition is inside a deployment wrapper; keep only the value of this key")
			return false
		}
	}
	if n.get("apiVersion") != nil && n.get("kind") != nil {
		d.errorf(n, `this is a manifest with "apiVersion" and "kind", not a job definition with "version" and "ops"`)
		return false
	}
	return true
}

func (d *decoder) global(n *node) Global {
	d.object(n, "", "image gpu entrypoint env work_dir variables")
	return Global{
		Image:      d.text(n.get("image")),
		GPU:        d.boolean(n.get("gpu")),
		Entrypoint: d.entrypoint(n.get("entrypoint")),
		Env:        d.textMap(n.get("env")),
		WorkDir:    d.text(n.get("work_dir")),
		Variables:  d.textMap(n.get("variables")),
	}
}

func (d *decoder) logistics(n *node) Logistics {
	d.object(n, "", "send receive")
	return Logistics{Send: d.transfer(n.get("send")), Receive: d.transfer(n.get("receive"))}
}

func (d *decoder) transfer(n *node) *Transfer {
	if !d.object(n, "type args", "") {
		return nil
	}
	t, args := &Transfer{Type: d.enum(n.get("type"), "api", "api-listen")}, n.get("args")
	if d.object(args, "", "endpoint") && t.Type == "api" && args.get("endpoint") == nil {
		d.warnf(absent(args, "endpoint"), `missing; the type "api" has no address to call without it`)
	}
	t.Endpoint = d.text(args.get("endpoint"))
	return t
}

func (d *decoder) op(n *node) Op {
	d.object(n, "type id args", "results execution")
	op := Op{
		Type: OpType(d.enum(n.get("type"),
			string(OpContainer), string(OpVolume), string(OpVM), string(OpConfidentialVM))),
		ID:        d.opID(n.get("id")),
		Execution: d.execution(n.get("execution")),
	}
	for _, result := range d.members(n.get("results")) {
		op.Results = append(op.Results, d.result(result))
	}
	args := n.get("args")
	if !d.expect(args, kindObject) {
		return op
	}
	op.Args = args.appendJSON(nil)
	switch op.Type {
	case OpContainer:
		op.Container = d.container(args)
	case OpVolume:
		d.object(args, "name", "")
		op.Volume = &VolumeArgs{Name: d.text(args.get("name"))}
	case OpVM, OpConfidentialVM:
		op.VM = d.vm(args)
	}
	return op
}

func (d *decoder) opID(n *node) string {
	id := d.text(n)
	switch {
	case strings.Contains(id, " "):
		d.errorf(n, "an id must have no spaces; write %s", quote(strings.Join(strings.Fields(id), "-")))
	case strings.Contains(id, "."):
		d.bend(n.at, n, "Nosana allows no dots in an id, as they divide a literal; write "+quote(strings.ReplaceAll(id, ".", "-")))
	}
	return id
}

func (d *decoder) execution(n *node) Execution {
	d.object(n, "", "group depends_on stop_if_dependent_stops")
	stop := n.get("stop_if_dependent_stops")
	if stop != nil && n.get("depends_on") == nil {
		d.add(stop.keyAt, stop, false, "needs depends_on beside it, to name the ops that this one stops with")
	}
	e := Execution{Group: d.text(n.get("group")), StopIfDependentStops: d.boolean(stop)}
	seen := map[string]bool{}
	for _, id := range d.texts(n.get("depends_on")) {
		if !seen[id] {
			seen[id] = true
			e.DependsOn = append(e.DependsOn, id)
		}
	}
	return e
}

func (d *decoder) result(n *node) Result {
	r := Result{Name: n.key}
	if n.kind != kindObject {
		if n.kind != kindString {
			d.mismatch(n, "a string or an object with regex and logType")
		}
		r.Regex = n.text
		return r
	}
	d.object(n, "regex logType", "")
	r.Regex = d.text(n.get("regex"))
	types := n.get("logType")
	if types.is(kindList) && len(types.children) == 0 {
		d.errorf(types, "must list at least one of stdin, stdout, stderr, nodeerr")
	}
	for _, item := range d.list(types) {
		switch t := d.enum(item, "stdin", "stdout", "stderr", "nodeerr"); {
		case slices.Contains(r.LogTypes, t):
			d.errorf(item, "%s is listed twice; keep only one", t)
		case t != "":
			r.LogTypes = append(r.LogTypes, t)
		}
	}
	return r
}
