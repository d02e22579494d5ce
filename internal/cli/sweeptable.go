package cli

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// A tableFormat is -o for a command that can also write CSV.
type tableFormat string

const (
	formatText tableFormat = "text"
	formatCSV  tableFormat = "csv"
	formatJSON tableFormat = "json"
)

func addTableFlag(cmd *cobra.Command) *tableFormat {
	format := new(formatText)
	cmd.Flags().VarP(format, "output-format", "o", "text, csv or json")
	return format
}

func (f *tableFormat) Set(value string) error {
	if *f = tableFormat(value); *f != formatText && *f != formatCSV && *f != formatJSON {
		return errors.New("the formats are text and json, and for a sweep csv")
	}
	return nil
}

func (f *tableFormat) String() string { return string(*f) }

func (*tableFormat) Type() string { return "format" }

func sweepRows(ctx context.Context, c *client.Client, id string) (rows []*berthv1.SweepRow, _ error) {
	list := func(ctx context.Context, r *berthv1.ListSweepRowsRequest) (*berthv1.ListSweepRowsResponse, error) {
		return ask(ctx, c, c.Sweeps.ListSweepRows, r)
	}
	for page, err := range client.Pages(ctx, list, &berthv1.ListSweepRowsRequest{Id: id}) {
		if err != nil {
			return nil, err
		}
		rows = append(rows, page.GetRows()...)
	}
	return rows, nil
}

type sweepRowView struct {
	Row       int32             `json:"row"`
	Variables map[string]string `json:"variables"`
	Job       jobView           `json:"job"`
	// Results are by op, and then by name.
	Results map[string]map[string]resultView `json:"results"`
}

func newSweepRowView(row *berthv1.SweepRow) sweepRowView {
	v := sweepRowView{Row: row.GetRow(), Variables: map[string]string{}, Job: newJobView(row.GetJob()), Results: map[string]map[string]resultView{}}
	for _, variable := range row.GetVariables() {
		v.Variables[variable.GetName()] = variable.GetValue()
	}
	for _, r := range row.GetResults() {
		if v.Results[r.GetOp()] == nil {
			v.Results[r.GetOp()] = map[string]resultView{}
		}
		if r.GetResult() != nil {
			v.Results[r.GetOp()][r.GetName()] = newResultView(r.GetResult())
		}
	}
	return v
}

func writeSweepRows(w io.Writer, format tableFormat, rows []*berthv1.SweepRow) error {
	views := make([]sweepRowView, len(rows))
	var variables []string
	var results [][2]string // op and name
	for i, row := range rows {
		views[i] = newSweepRowView(row)
		for _, v := range row.GetVariables() {
			if !slices.Contains(variables, v.GetName()) {
				variables = append(variables, v.GetName())
			}
		}
		for _, r := range row.GetResults() {
			if key := [2]string{r.GetOp(), r.GetName()}; !slices.Contains(results, key) {
				results = append(results, key)
			}
		}
	}
	if format == formatJSON {
		return writeJSON(w, views)
	}

	table := [][]string{sweepHeader(variables, results)}
	for _, v := range views {
		cells := []string{strconv.Itoa(int(v.Row))}
		for _, name := range variables {
			cells = append(cells, v.Variables[name])
		}
		for _, r := range results {
			result := v.Results[r[0]][r[1]]
			cells = append(cells, cmp.Or(result.Error, result.text()))
		}
		table = append(table, append(cells, v.Job.State, formatCode(v.Job.ExitCode), v.Job.ID, v.Job.Reason))
	}
	if format == formatText {
		return writeTable(w, table)
	}
	return writeCSV(w, table)
}

// sweepHeader keeps variables off the other columns' names, by which scripts read the table.
func sweepHeader(variables []string, results [][2]string) []string {
	header := []string{"row"}
	for _, r := range results {
		header = append(header, r[0]+"."+r[1])
	}
	header = append(header, "state", "exit_code", "job", "reason")
	names := slices.Clone(variables)
	for i, name := range names {
		if slices.Contains(header, name) {
			names[i] = "var:" + name
		}
	}
	return slices.Insert(header, 1, names...)
}

// writeCSV puts an apostrophe before what a spreadsheet would take for a formula.
func writeCSV(w io.Writer, table [][]string) error {
	number := regexp.MustCompile(`^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
	for _, row := range table {
		for i, cell := range row {
			if (strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 || strings.IndexAny(cell, "\t\r") == 0) && !number.MatchString(cell) {
				row[i] = "'" + cell
			}
		}
	}
	return csv.NewWriter(w).WriteAll(table)
}
