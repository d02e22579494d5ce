package matrix

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// readJSON takes a list of objects, or objects one after another.
func (m *Matrix) readJSON(text string) error {
	r := jsonReader{Decoder: json.NewDecoder(strings.NewReader(text)), text: text, lines: 1}
	r.UseNumber()
	for depth := 0; ; {
		token, err := r.Token()
		switch {
		case errors.Is(err, io.EOF) && depth == 0:
			return nil
		case err != nil:
			err = r.malformed(err)
		case token == json.Delim('[') && depth == 0:
			depth++
		case token == json.Delim(']'):
			depth--
		case token == json.Delim('{'):
			err = m.readJSONRow(&r)
		default:
			err = notRows(r.line())
		}
		if err != nil {
			return err
		}
	}
}

type jsonReader struct {
	*json.Decoder
	text string
	// lines is the line of the byte at counted.
	counted int64
	lines   int
}

func (r *jsonReader) line() int {
	r.lines += strings.Count(r.text[r.counted:r.InputOffset()], "\n")
	r.counted = r.InputOffset()
	return r.lines
}

func (r *jsonReader) malformed(err error) error {
	before := strings.TrimRight(r.text[:r.InputOffset()], " \t\n")
	after := strings.TrimLeft(r.text[r.InputOffset():], " \t\n")
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("it ends too early; the file is cut short")
	case strings.HasSuffix(before, ",") && strings.IndexAny(after, "]}") == 0:
		return fmt.Errorf("line %d: JSON allows no comma before %c", r.line(), after[0])
	}
	return fmt.Errorf("line %d: it is not JSON: %w", r.line(), err)
}

func (m *Matrix) readJSONRow(r *jsonReader) error {
	row, seen := map[string]string{}, map[string]bool{}
	for {
		key, err := r.Token()
		if err != nil {
			return r.malformed(err)
		}
		name, isName := key.(string)
		if !isName {
			return m.add(row)
		}
		if seen[name] {
			return twice(name, r.line())
		}
		seen[name] = true
		if err := m.column(name, r.line()); err != nil {
			return err
		}
		value, err := r.Token()
		if err != nil {
			return r.malformed(err)
		}
		switch value := value.(type) {
		case string:
			row[name] = value
		case json.Number:
			row[name] = value.String()
		case bool:
			row[name] = strconv.FormatBool(value)
		case json.Delim:
			return nested(name, r.line())
		}
	}
}

// readYAML takes lists of mappings, or a document for each row.
func (m *Matrix) readYAML(text string) error {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
		}
		rows := document.Content
		if rows[0].Kind == yaml.SequenceNode || rows[0].Tag == "!!null" {
			rows = rows[0].Content
		}
		for _, node := range rows {
			row := map[string]string{}
			if err := m.readYAMLRow(node, row, new(int)); err != nil {
				return err
			}
			if err := m.add(row); err != nil {
				return err
			}
		}
	}
}

// readYAMLRow fills in what row lacks. merges counts the mappings that went into it.
func (m *Matrix) readYAMLRow(node *yaml.Node, row map[string]string, merges *int) error {
	const maxMerges = 16
	if node = resolve(node); node.Kind != yaml.MappingNode {
		return notRows(node.Line)
	}
	if *merges++; *merges > maxMerges {
		return fmt.Errorf("line %d: a row can merge at most %d others", node.Line, maxMerges)
	}
	var bases []*yaml.Node
	seen := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], resolve(node.Content[i+1])
		name := resolve(key).Value
		switch {
		case seen[name]:
			return twice(name, key.Line)
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			bases = value.Content
		case key.Tag == "!!merge":
			bases = []*yaml.Node{value}
		case value.Kind != yaml.ScalarNode:
			return nested(name, key.Line)
		default:
			if err := m.column(name, key.Line); err != nil {
				return err
			}
			if _, set := row[name]; !set && value.Tag != "!!null" {
				row[name] = value.Value
			}
		}
		seen[name] = true
	}
	for _, base := range bases {
		if err := m.readYAMLRow(base, row, merges); err != nil {
			return err
		}
	}
	return nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
