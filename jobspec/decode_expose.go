package jobspec

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
)

func (d *decoder) expose(n *node) []Port {
	var ports []Port
	for _, item := range n.items() {
		ports = append(ports, d.port(item))
	}
	d.checkOverlaps(ports, n.items())
	return ports
}

func (d *decoder) port(n *node) (p Port) {
	switch {
	case n.kind == kindString && isWholeLiteral(n.text):
		p.Placeholder = &Placeholder{Literal: n.text}
	case n.get("__spread__") != nil:
		p.Placeholder = d.spread(n)
	case n.kind == kindObject:
		d.object(n, "port", "type health_checks")
		p.First, p.Last = d.portRange(n.get("port"))
		p.Type = d.enum(n.get("type"), "web", "api", "webapi", "websocket", "none")
		for _, check := range d.list(n.get("health_checks")) {
			p.HealthChecks = append(p.HealthChecks, d.healthCheck(check))
		}
		if p.First != p.Last && p.HealthChecks != nil {
			d.warnf(n.get("health_checks"), "checks on a range of ports are skipped; give the port to check an item of its own")
		}
	default:
		p.First, p.Last = d.portRange(n)
	}
	return p
}

// portRange returns zeros for what is not a port or a range.
func (d *decoder) portRange(n *node) (first, last uint16) {
	if n == nil {
		return 0, 0
	}
	if n.kind == kindNumber {
		port := uint16(d.integer(n, 1, math.MaxUint16))
		return port, port
	}
	from, to, _ := strings.Cut(n.text, "-")
	if n.kind != kindString || !isDigits(from) || !isDigits(to) {
		d.mismatch(n, `a number or a range such as "8000-8010"`)
		return 0, 0
	}
	low, lowErr := strconv.ParseUint(from, 10, 16)
	high, highErr := strconv.ParseUint(to, 10, 16)
	switch {
	case lowErr != nil || highErr != nil || low == 0:
		d.errorf(n, "ports run from 1 to 65535")
	case low > high:
		d.errorf(n, `the range runs backwards; write "%d-%d"`, high, low)
	default:
		return uint16(low), uint16(high)
	}
	return 0, 0
}

// checkOverlaps reports a port that two items cover, at the later of the two.
func (d *decoder) checkOverlaps(ports []Port, nodes []*node) {
	var order []int
	for i, p := range ports {
		if p.First != 0 {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(ports[a].First, ports[b].First) })
	furthest := -1
	for _, i := range order {
		if furthest >= 0 && ports[i].First <= ports[furthest].Last {
			d.errorf(nodes[max(i, furthest)], "port %d is already exposed by expose[%d]; list it once", ports[i].First, min(i, furthest))
		}
		if furthest < 0 || ports[i].Last > ports[furthest].Last {
			furthest = i
		}
	}
}

func (d *decoder) healthCheck(n *node) HealthCheck {
	c := HealthCheck{Type: d.variant(n, "http", "websocket")}
	switch c.Type {
	case "http":
		d.object(n, "type path method expected_status", "headers body continuous")
		c.Path = d.text(n.get("path"))
		c.Method = d.enum(n.get("method"), "GET", "POST", "PUT", "DELETE")
		c.ExpectedStatus = d.usableInteger(n.get("expected_status"), 100, 999)
		c.Headers = d.textMap(n.get("headers"))
		if body := n.get("body"); body.is(kindString) {
			c.Body = body.text
		} else if body != nil {
			c.Body, c.BodyIsJSON = string(body.appendJSON(nil)), true
		}
	case "websocket":
		d.object(n, "type expected_response", "continuous")
		c.ExpectedResponse = d.text(n.get("expected_response"))
	default:
		return c
	}
	if n.get("continuous") == nil {
		d.bend(n.at, absent(n, "continuous"), `missing; Nosana requires it, so add "continuous": false`)
	}
	c.Continuous = d.boolean(n.get("continuous"))
	return c
}

func (d *decoder) spread(n *node) *Placeholder {
	d.object(n, "__spread__", "chunked")
	literal := n.get("__spread__")
	if d.expect(literal, kindString) && !isWholeLiteral(literal.text) {
		d.errorf(literal, "must be one literal and nothing else, such as %s", "%%ops.setup.results.ports%%")
	}
	return &Placeholder{Literal: literal.text, Spread: true, Chunked: d.boolean(n.get("chunked"))}
}
