package matrix

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// A record is a line of cells, without the empty ones at its end.
type record struct {
	line  int
	cells []string
	// width counts those too.
	width int
}

func (m *Matrix) readCSV(text string) error {
	text, separator := separate(text)
	records, err := readRecords(text, separator)
	if err != nil || len(records) == 0 {
		return err
	}
	header := records[0]
	if len(header.cells) == 1 && slices.ContainsFunc(records, func(r record) bool { return len(r.cells) > 1 }) {
		return fmt.Errorf("line %d has one cell and later lines more; the first line must name every variable, with no title above it", header.line)
	}
	for _, name := range header.cells {
		if slices.Contains(m.Columns, name) {
			return twice(name, header.line)
		}
		if name == "" {
			continue // a margin, if nothing is below it
		}
		if err := m.column(name, header.line); err != nil {
			return err
		}
	}
	decimalComma, warned := regexp.MustCompile(`^-?\d+,\d+([eE][-+]?\d+)?$`), separator == ','
	for _, r := range records[1:] {
		switch {
		case slices.Equal(r.cells, header.cells):
			return fmt.Errorf("line %d repeats the variables' names; delete it", r.line)
		case r.width < len(header.cells):
			return fmt.Errorf("line %d has %d values for %d variables; for an empty one, keep its %q", r.line, r.width, len(header.cells), separator)
		}
		row := map[string]string{}
		for _, name := range m.Columns {
			row[name] = ""
		}
		for i, value := range r.cells {
			if i < len(header.cells) && header.cells[i] != "" {
				row[header.cells[i]] = value
			} else if value != "" {
				return fmt.Errorf("line %d: value %d, %.40q, has no name on line %d; name it, or quote a value that has a %q in it", r.line, i+1, value, header.line, separator)
			}
			if !warned && decimalComma.MatchString(value) {
				warned, m.Warnings = true, append(m.Warnings, fmt.Sprintf("line %d: %s is passed on as it is, with its decimal comma", r.line, value))
			}
		}
		if err := m.add(row); err != nil {
			return err
		}
	}
	if last := records[len(records)-1]; len(records) > 2 && slices.Contains([]string{"total", "totals", "sum", "average"}, strings.ToLower(last.cells[0])) {
		m.Warnings = append(m.Warnings, fmt.Sprintf("line %d looks like a sheet's summary, and is run like any row; delete it if it is one", last.line))
	}
	return nil
}

// separate finds the separator: that of Excel's "sep=" line, or the first on the first
// line that has one. It blanks that line, and comments above the names.
func separate(text string) (string, rune) {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		named, isHint := strings.CutPrefix(strings.TrimLeft(line, `"`), "sep=")
		if separator, _ := utf8.DecodeRuneInString(named); isHint && named != "" {
			lines[i] = ""
			return strings.Join(lines, "\n"), separator
		}
		if strings.HasPrefix(line, "#") {
			lines[i] = ""
		} else if at := strings.IndexAny(line, ",;\t|"); at >= 0 {
			return strings.Join(lines, "\n"), rune(line[at])
		} else if strings.TrimSpace(line) != "" {
			break
		}
	}
	return strings.Join(lines, "\n"), ','
}

// readRecords leaves out empty lines, and the spaces around cells that are not quoted.
func readRecords(text string, separator rune) (records []record, _ error) {
	lines := strings.Split(text, "\n")
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	for len(records) <= MaxRows+1 {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if problem, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, fmt.Errorf(`line %d: a quote is stray or not closed; write a value that has one as "a ""quoted"" word"`, problem.StartLine)
		}
		if err != nil {
			return nil, fmt.Errorf("%q cannot separate values", separator)
		}
		r := record{width: len(cells)}
		r.line, _ = reader.FieldPos(0)
		for i := range cells {
			if line, column := reader.FieldPos(i); !strings.HasPrefix(lines[line-1][column-1:], `"`) {
				cells[i] = strings.TrimSpace(cells[i])
			}
			if cells[i] != "" {
				r.cells = cells[:i+1]
			}
		}
		if r.cells != nil {
			records = append(records, r)
		}
	}
	return records, nil
}
