package store

import (
	"database/sql"
	"fmt"
	"strings"
)

// A Cell is a value of one of the types that tables may have. With none set it is NULL.
type Cell struct {
	Text   *string `json:"t,omitempty"`
	Number *int64  `json:"n,omitempty"`
	Truth  *bool   `json:"b,omitempty"`
	Bytes  *[]byte `json:"x,omitempty"`
}

// scanCells goes by the columns' declared types, since SQLite keeps truths as numbers.
func scanCells(rows *sql.Rows, columns []*sql.ColumnType) ([]Cell, error) {
	row, into := make([]Cell, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		switch kind := strings.ToUpper(column.DatabaseTypeName()); kind {
		case "TEXT":
			into[i] = &row[i].Text
		case "BIGINT", "INTEGER", "INT8", "INT4":
			into[i] = &row[i].Number
		case "BOOLEAN", "BOOL":
			into[i] = &row[i].Truth
		case "BYTEA":
			into[i] = &row[i].Bytes
		default:
			return nil, fmt.Errorf("its column %s has the type %s, which a backup cannot hold; Berth needs a database or a schema to itself", column.Name(), kind)
		}
	}
	err := rows.Scan(into...)
	for _, cell := range row {
		if cell.Bytes != nil && *cell.Bytes == nil {
			*cell.Bytes = []byte{} // JSON would make NULL of it
		}
	}
	return row, err
}

// argument returns the cell as a statement takes it.
func (c Cell) argument() any {
	switch {
	case c.Text != nil:
		return *c.Text
	case c.Number != nil:
		return *c.Number
	case c.Truth != nil:
		return *c.Truth
	case c.Bytes != nil:
		return *c.Bytes
	}
	return nil
}

func (c Cell) size() int {
	const overhead = 16
	switch {
	case c.Text != nil:
		return overhead + len(*c.Text)
	case c.Bytes != nil:
		return overhead + len(*c.Bytes)
	}
	return overhead
}
