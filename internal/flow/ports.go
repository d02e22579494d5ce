package flow

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

func (c *converter) ports(expose []jobspec.Port) []model.Port {
	var ports []model.Port
	count := 0
	for i, p := range expose {
		field := fmt.Sprintf("expose[%d]", i)
		if p.Placeholder != nil {
			if !c.deferred || !hasLiteral(p.Placeholder.Literal) {
				c.refuseField(field, "is not a port, a range or a literal that Berth can replace")
			}
			continue
		}
		port := model.Port{First: p.First, Last: p.Last}
		if p.First == p.Last {
			for j, check := range p.HealthChecks {
				port.Checks = append(port.Checks, c.healthCheck(fmt.Sprintf("%s.health_checks[%d]", field, j), check))
			}
		}
		if port.Checks != nil && c.network == model.NetworkNone {
			c.refuseField(field+".health_checks", "a job with network none cannot be probed; remove the checks or give the job its network")
		}
		ports, count = append(ports, port), count+int(port.Last-port.First)+1
	}
	if count > maxPortsOfOp {
		c.refuseField("expose", fmt.Sprintf("has %d ports, and each gets a URL, so an op can expose at most %d; other ops reach all its ports anyway", count, maxPortsOfOp))
	}
	return ports
}

// healthCheck refuses a request that cannot be sent, as its op would wait for ever.
func (c *converter) healthCheck(field string, h jobspec.HealthCheck) model.HealthCheck {
	if h.Type == "websocket" {
		return model.HealthCheck{WebSocket: true, ExpectedText: h.ExpectedResponse, Continuous: h.Continuous}
	}
	check := model.HealthCheck{
		Method:         h.Method,
		Path:           "/" + strings.TrimPrefix(h.Path, "/"),
		Headers:        h.Headers,
		ExpectedStatus: h.ExpectedStatus,
		Continuous:     h.Continuous,
	}
	if _, err := url.ParseRequestURI(check.Path); err != nil && c.settled(h.Path) {
		c.refuseField(field+".path", "must be the path of a URL, such as /health; write a percent sign as %25")
	}
	typed := false
	for _, name := range slices.Sorted(maps.Keys(h.Headers)) {
		typed = typed || strings.EqualFold(name, "Content-Type")
		control := strings.ContainsFunc(h.Headers[name], func(c rune) bool { return c != '\t' && unicode.IsControl(c) })
		if control || !onlyOf(name, "!#$%&'*+-.^_`|~") {
			c.refuseField(field+".headers"+member(name), "a header needs a name without spaces or colons, and a value of one line")
		}
	}
	if h.Method == http.MethodPost || h.Method == http.MethodPut {
		check.Body = h.Body
		if h.BodyIsJSON && !typed {
			check.Headers = merged(h.Headers, map[string]string{"Content-Type": "application/json"})
		}
	}
	return check
}
