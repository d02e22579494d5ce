// Package matrix reads the rows of a sweep from CSV, JSON or YAML, as spreadsheets
// and people save them. Every value is text, exactly as written: 007 and 1.10 stay so.
package matrix

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	encodings "golang.org/x/text/encoding/unicode"
)

// The limits of a file.
const (
	MaxSize    = 4 << 20
	MaxRows    = 10_000
	MaxColumns = 256
	maxName    = 100
)

// A Matrix has at least one row and one column.
type Matrix struct {
	// Columns are in the file's order. A row of JSON or YAML may lack some.
	Columns []string
	Rows    []map[string]string
	// Warnings are about what may not be meant as it was read.
	Warnings []string
}

// Read takes the format from the file's name, or else from its first line.
func Read(name string, data []byte) (*Matrix, error) {
	m := &Matrix{}
	text, err := m.decode(data)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(text, "```") {
		return nil, errors.New("it starts with a Markdown fence; delete the lines with ```")
	}
	switch format(name, text) {
	case "json":
		err = m.readJSON(text)
	case "yaml":
		err = m.readYAML(text)
	default:
		err = m.readCSV(text)
	}
	switch {
	case err != nil:
		return nil, err
	case len(m.Rows) == 0 || len(m.Columns) == 0:
		return nil, errors.New("it has no rows; give the variables' names on the first line and values below, or a list of objects")
	}
	return m, nil
}

// decode returns UTF-8 with Unix line ends.
func (m *Matrix) decode(data []byte) (text string, err error) {
	starts := func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }
	switch {
	case len(data) > MaxSize:
		return "", fmt.Errorf("it is larger than the limit of %d MiB; split it into several sweeps", MaxSize>>20)
	case starts("PK\x03\x04") || starts("\xd0\xcf\x11\xe0"):
		return "", errors.New("it is a spreadsheet or an archive; save the sheet as CSV")
	case starts("\xff\xfe") || len(data) > 1 && data[0] != 0 && data[1] == 0:
		data, err = encodings.UTF16(encodings.LittleEndian, encodings.UseBOM).NewDecoder().Bytes(data)
	case starts("\xfe\xff") || len(data) > 1 && data[0] == 0 && data[1] != 0:
		data, err = encodings.UTF16(encodings.BigEndian, encodings.UseBOM).NewDecoder().Bytes(data)
	case !utf8.Valid(data):
		m.Warnings = append(m.Warnings, "it is not UTF-8, and was read as Windows-1252; if letters come out wrong, save it as UTF-8")
		data, err = charmap.Windows1252.NewDecoder().Bytes(data)
	}
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return "", errors.New("it is not text; save it as CSV, JSON or YAML in UTF-8")
	}
	text = strings.TrimRight(strings.TrimLeft(string(data), "\uFEFF"), "\x1a")
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), nil
}

func format(name, text string) string {
	switch strings.ToLower(filepath.Ext(name)) {
	case ".csv", ".tsv":
		return "csv"
	case ".json", ".jsonl", ".ndjson":
		return "json"
	case ".yaml", ".yml":
		return "yaml"
	}
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#':
		case line[0] == '[' || line[0] == '{':
			return "json"
		case line[0] == '-' || strings.Contains(line+" ", ": "):
			return "yaml"
		default:
			return "csv"
		}
	}
	return "csv"
}

// column notes a variable's name.
func (m *Matrix) column(name string, line int) error {
	if slices.Contains(m.Columns, name) {
		return nil
	}
	unfit := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_.-", r)
	}
	if name == "" || len(name) > maxName || strings.ContainsFunc(name, unfit) {
		return fmt.Errorf("line %d: %.60q cannot be the name of a variable, which is letters, digits and _.- without spaces", line, name)
	}
	if m.Columns = append(m.Columns, name); len(m.Columns) > MaxColumns {
		return fmt.Errorf("it has more than the limit of %d variables", MaxColumns)
	}
	return nil
}

func (m *Matrix) add(row map[string]string) error {
	if m.Rows = append(m.Rows, row); len(m.Rows) > MaxRows {
		return fmt.Errorf("it has more than the limit of %d rows; split it into several sweeps", MaxRows)
	}
	return nil
}

func twice(name string, line int) error {
	return fmt.Errorf("line %d: %.60q is there twice", line, name)
}

func notRows(line int) error {
	return fmt.Errorf(`line %d: it must be a list with an object for each row, as in [{"LR": 0.1}, {"LR": 0.01}]`, line)
}

func nested(name string, line int) error {
	return fmt.Errorf("line %d: the value of %.60q must be text or a number; give a row for each value, or quote it", line, name)
}
