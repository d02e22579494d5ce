package jobspec

import (
	"cmp"
	"fmt"
	"slices"
)

// maxProblems bounds the errors that are listed, and the warnings likewise.
const maxProblems = 1000

// A report gathers the problems of one file.
type report struct {
	problems         Problems
	errors, warnings int
}

// add records a problem with the value n, or with the whole file if n is nil.
func (r *report) add(at position, n *node, warning bool, message string) {
	count := &r.errors
	if warning {
		count = &r.warnings
	}
	if *count++; *count <= maxProblems {
		r.problems = append(r.problems, Problem{
			Line: int(at.line), Column: int(at.column), Path: n.path(), Message: message, Warning: warning,
		})
	}
}

func (r *report) fileError(at position, message string) { r.add(at, nil, false, message) }

func (r *report) errorf(n *node, format string, args ...any) {
	r.add(n.at, n, false, fmt.Sprintf(format, args...))
}

func (r *report) warnf(n *node, format string, args ...any) {
	r.add(n.at, n, true, fmt.Sprintf(format, args...))
}

// sorted returns the problems in the order of the file, and then a count of
// those that were left out.
func (r *report) sorted() Problems {
	slices.SortStableFunc(r.problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	unlisted := func(count int, noun string, warning bool) {
		if count > maxProblems {
			last := r.problems[len(r.problems)-1]
			r.problems = append(r.problems, Problem{
				Line: last.Line, Column: last.Column, Warning: warning,
				Message: fmt.Sprintf("%d more %s are not listed", count-maxProblems, noun),
			})
		}
	}
	unlisted(r.warnings, "warnings", true)
	unlisted(r.errors, "errors", false)
	return r.problems
}
