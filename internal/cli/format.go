package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// An outputFlag is -o: true for JSON.
type outputFlag bool

func addOutputFlag(cmd *cobra.Command) *outputFlag {
	asJSON := new(outputFlag)
	cmd.Flags().VarP(asJSON, "output-format", "o", "text or json")
	return asJSON
}

func (o *outputFlag) Set(value string) error {
	if value != "json" && value != "text" {
		return errors.New("the formats are text and json")
	}
	*o = value == "json"
	return nil
}

func (o *outputFlag) String() string {
	if *o {
		return "json"
	}
	return "text"
}

func (*outputFlag) Type() string { return "format" }

func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// writeTable aligns rows of cells.
func writeTable(w io.Writer, rows [][]string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush()
	var trimmed []byte
	for line := range strings.Lines(text.String()) {
		trimmed = append(append(trimmed, strings.TrimRight(line, " \n")...), '\n')
	}
	_, err := w.Write(trimmed)
	return err
}

func formatBytes(n int64) string {
	const units = "KMGTPE"
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	value, unit := float64(n)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%s %ciB", strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0"), units[unit])
}

func formatCPU(millis int64) string { return strconv.FormatFloat(float64(millis)/1000, 'f', -1, 64) }

// formatSpan gives the time from start to end, or to now if there is no end.
func formatSpan(start, end *time.Time) string {
	if start == nil {
		return ""
	}
	span := time.Since(*start)
	if end != nil {
		span = end.Sub(*start)
	}
	switch {
	case span < time.Second:
		return fmt.Sprintf("%dms", span.Milliseconds())
	case span < time.Minute:
		return span.Round(100 * time.Millisecond).String()
	default:
		return span.Round(time.Second).String()
	}
}

func formatAge(t *time.Time) string {
	if t == nil {
		return ""
	}
	switch age := time.Since(*t); {
	case age < time.Minute:
		return fmt.Sprintf("%ds ago", int(age.Seconds()))
	case age < time.Hour:
		return fmt.Sprintf("%dm ago", int(age.Minutes()))
	case age < 48*time.Hour:
		return fmt.Sprintf("%dh ago", int(age.Hours()))
	default:
		return fmt.Sprintf("%dd ago", int(age.Hours()/24))
	}
}

func formatCode(code *int32) string {
	if code == nil {
		return ""
	}
	return strconv.Itoa(int(*code))
}

func optionalTime(t *timestamppb.Timestamp) *time.Time {
	if t == nil {
		return nil
	}
	return new(t.AsTime())
}

// stateName turns JOB_STATE_TIMED_OUT into "timed-out".
func stateName(state fmt.Stringer) string {
	_, name, _ := strings.Cut(state.String(), "_STATE_")
	return strings.ReplaceAll(strings.ToLower(name), "_", "-")
}
