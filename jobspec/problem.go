package jobspec

import (
	"errors"
	"fmt"
	"strings"
)

// A Problem is something wrong or doubtful in a job file.
type Problem struct {
	// Line and Column count from 1, and Column counts characters.
	Line, Column int
	// Path names the value, as in "ops[0].args.image". It is empty for the
	// file as a whole.
	Path    string
	Message string
	// Warning is set if the file is usable all the same.
	Warning bool
}

// String returns the problem as "line:column: path: message". It does not say
// whether the problem is a warning.
func (p Problem) String() string {
	if p.Path == "" {
		return fmt.Sprintf("%d:%d: %s", p.Line, p.Column, p.Message)
	}
	return fmt.Sprintf("%d:%d: %s: %s", p.Line, p.Column, p.Path, p.Message)
}

// Problems are in the order of the file.
type Problems []Problem

// Err returns an error that lists the problems that are not warnings, one on
// each line, or nil if there are none.
func (ps Problems) Err() error {
	var lines []string
	for _, p := range ps {
		if !p.Warning {
			lines = append(lines, p.String())
		}
	}
	if lines == nil {
		return nil
	}
	return errors.New(strings.Join(lines, "\n"))
}

// Warnings returns the problems that are warnings.
func (ps Problems) Warnings() Problems {
	var warnings Problems
	for _, p := range ps {
		if p.Warning {
			warnings = append(warnings, p)
		}
	}
	return warnings
}
