package flow

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/berth/berth/internal/model"
)

const (
	// maxResultLine bounds the start of a line that is matched.
	maxResultLine = 1 << 20
	// maxResultSize bounds the results of one task, and valueOverhead is what each
	// value counts beyond its text.
	maxResultSize = 1 << 20
	valueOverhead = 8
	// maxBacktracking bounds the engine's stack, in words.
	maxBacktracking = 2 << 20
	// taskBudgets is how many rules' time the rules of one task may take together.
	taskBudgets = 4
)

// timeLimits bound the matching of one rule: on one line, and on all lines by a
// base and an allowance for each byte of log.
type timeLimits struct {
	line, base, perByte time.Duration
}

// A Collector gathers a task's results from its log, in bounded memory. It is
// not safe for concurrent use.
type Collector struct {
	rules   []rule
	streams [len(streamNames)]lineBuffer
	limits  timeLimits
	// units is the line being matched, if a rule has needed it decoded.
	units []rune

	read      int64
	size      int
	spent     time.Duration
	cut, long bool
}

// A rule is a model.ResultRule at work. Its re is nil once it has failed.
type rule struct {
	model.ResultRule
	re     *regexp2.Regexp
	needle []byte
	result model.Result
	size   int
	spent  time.Duration
}

// A lineBuffer holds the unfinished line of one stream.
type lineBuffer struct {
	partial []byte
	// headless is set if the start of the line was lost in a cut.
	headless bool
}

// NewCollector returns a collector for rules. A rule with a bad pattern gives a
// result with an Error.
func NewCollector(rules []model.ResultRule) *Collector {
	return newCollector(rules, timeLimits{line: 2 * time.Second, base: 5 * time.Second, perByte: 500 * time.Nanosecond})
}

func newCollector(rules []model.ResultRule, limits timeLimits) *Collector {
	c := &Collector{rules: make([]rule, len(rules)), limits: limits}
	for i, spec := range rules {
		r := &c.rules[i]
		r.ResultRule = spec
		if c.checkBudget(r); r.result.Error != "" {
			continue
		}
		began := time.Now()
		if err := r.compile(limits.line); err != nil {
			c.fail(r, err.Error())
		}
		c.spent += time.Since(began)
	}
	return c
}

func (r *rule) compile(timeout time.Duration) error {
	p, err := translate(r.Pattern)
	if err != nil {
		return err
	}
	r.re, err = regexp2.Compile(p.expr, regexp2.ECMAScript, regexp2.OptionMaxBacktrackingStackSize(maxBacktracking))
	if err != nil {
		return &patternError{r.Pattern, err.Error()}
	}
	r.re.MatchTimeout, r.needle = timeout, []byte(p.needle)
	return nil
}

// Add reads the next chunk of the log. A line that a cut has torn is dropped.
func (c *Collector) Add(chunk model.LogChunk) {
	if len(c.rules) == 0 || int(chunk.Stream) >= len(c.streams) {
		return
	}
	s := &c.streams[chunk.Stream]
	if chunk.Cut > 0 {
		for i := range c.streams {
			torn := &c.streams[i]
			torn.headless = torn.headless || len(torn.partial) > 0
			torn.partial = torn.partial[:0]
		}
		c.cut, s.headless = true, true
	}
	c.read += int64(len(chunk.Data))
	for data := chunk.Data; len(data) > 0; {
		piece, rest, complete := bytes.Cut(data, []byte("\n"))
		data = rest
		if room := maxResultLine - len(s.partial); len(piece) > room {
			piece, c.long = piece[:room], true
		}
		switch {
		case s.headless:
			s.headless = !complete
		case !complete:
			s.partial = append(s.partial, piece...)
		case len(s.partial) == 0:
			c.match(chunk.Stream, piece)
		default:
			s.partial = append(s.partial, piece...)
			c.match(chunk.Stream, s.partial)
			s.partial = s.partial[:0]
		}
	}
}

// Finish reads the lines that have no end, and returns a result for each rule.
// The warnings tell of text that the rules did not see.
func (c *Collector) Finish() (results map[string]model.Result, warnings []string) {
	if len(c.rules) == 0 {
		return nil, nil
	}
	for i := range c.streams {
		if s := &c.streams[i]; len(s.partial) > 0 {
			c.match(model.Stream(i), s.partial)
			s.partial = nil
		}
	}
	results = make(map[string]model.Result, len(c.rules))
	for i := range c.rules {
		results[c.rules[i].Name] = c.rules[i].result
	}
	if c.cut {
		warnings = append(warnings, "part of the log was cut before results were read from it, so they may lack matches")
	}
	if c.long {
		warnings = append(warnings, "results were read from only the first "+model.FormatBytes(maxResultLine)+" of a longer line")
	}
	return results, warnings
}

func (c *Collector) match(stream model.Stream, line []byte) {
	line = bytes.TrimSuffix(line, []byte("\r"))
	decoded := false
	for i := range c.rules {
		r := &c.rules[i]
		// Nearly every line of a large log stops at the search for the needle.
		if r.re == nil || len(r.Streams) > 0 && !slices.Contains(r.Streams, stream) || !bytes.Contains(line, r.needle) {
			continue
		}
		if !decoded {
			c.units, decoded = appendUnits(c.units[:0], line), true
		}
		c.apply(r)
	}
}

// apply adds the first match in the current line to r.
func (c *Collector) apply(r *rule) {
	began := time.Now()
	err := r.re.FindRunesMatches(c.units, 0, func(m regexp2.MatchView) bool {
		for group := 0; group < m.GroupCount() && r.size <= maxResultSize; group++ {
			var value *string
			size := valueOverhead
			if start, length, ok := m.GroupRange(group); ok {
				value = new(unitsToString(c.units[start : start+length]))
				size += len(*value)
			}
			r.result.Values = append(r.result.Values, value)
			r.size += size
			c.size += size
		}
		return false
	})
	took := time.Since(began)
	r.spent += took
	c.spent += took

	// The engine's own errors quote the line, which may hold a secret.
	switch {
	case errors.Is(err, regexp2.ErrMatchTimeout):
		c.fail(r, fmt.Sprintf("the pattern passed the time limit of %s on one line; avoid nested repetition such as (a+)+", c.limits.line))
	case err != nil:
		c.fail(r, "the pattern passed the memory limit on one line; repeat a class such as [^,]* and not a group")
	default:
		c.checkBudget(r)
		c.checkSize()
	}
}

func (c *Collector) checkBudget(r *rule) {
	budget := c.limits.base + time.Duration(c.read)*c.limits.perByte
	if r.spent > budget || c.spent > taskBudgets*budget {
		c.fail(r, "matching passed the time limit for a log of this size; use fewer patterns, and put fixed text in each")
	}
}

// checkSize gives up the largest results, so that a greedy rule spares the rest.
func (c *Collector) checkSize() {
	for c.size > maxResultSize {
		largest := &c.rules[0]
		for i := range c.rules {
			if c.rules[i].size > largest.size {
				largest = &c.rules[i]
			}
		}
		c.fail(largest, "the op's results passed the size limit of "+model.FormatBytes(maxResultSize)+"; match less, or pass the data through a volume")
	}
}

func (c *Collector) fail(r *rule, message string) {
	c.size -= r.size
	r.re, r.size, r.result = nil, 0, model.Result{Error: message}
}
