package cli

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth/berth/jobspec"
)

func (a *app) validateCommand() *cobra.Command {
	var options jobspec.Options
	cmd := &cobra.Command{
		Use:   "validate [--strict] FILE...",
		Short: "Check job files without running them",
		Long:  "Check job files (JSON or YAML; - is stdin) and list every problem. Exits 1 if a file is invalid.",
		Args:  argCount(1, -1),
		RunE: func(_ *cobra.Command, paths []string) (verdict error) {
			for _, path := range paths {
				file, err := a.readJobFile(path)
				if err != nil {
					a.console.say("%v", err)
					verdict = exitError(1)
					continue
				}
				definition, problems := jobspec.Parse(file, options)
				if definition != nil && a.Check != nil {
					objections := a.Check(definition)
					objections.Locate(file)
					problems = append(problems, objections...)
					slices.SortStableFunc(problems, func(a, b jobspec.Problem) int { return a.Line - b.Line })
				}
				a.showProblems(path, problems)
				if problems.Err() != nil {
					verdict = exitError(1)
				} else {
					fmt.Fprintf(a.Stdout, "%s: valid\n", displayName(path))
				}
			}
			return verdict
		},
	}
	cmd.Flags().BoolVar(&options.Strict, "strict", false, "give the verdict of Nosana's contract, which allows no bends")
	return cmd
}

// readJobFile stops just past the size limit, which jobspec then reports.
func (a *app) readJobFile(path string) ([]byte, error) {
	source := a.Stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		source = f
	}
	return io.ReadAll(io.LimitReader(source, jobspec.MaxSize+1))
}

func displayName(path string) string {
	if path == "-" {
		return "stdin"
	}
	return printable(path)
}

// showProblems writes lines that editors can jump to.
func (a *app) showProblems(path string, problems jobspec.Problems) {
	var text []byte
	for _, p := range problems {
		level, subject := "error", ""
		if p.Warning {
			level = "warning"
		}
		if p.Path != "" {
			subject = p.Path + ": "
		}
		text = fmt.Appendf(text, "%s:%d:%d: %s: %s\n", displayName(path), p.Line, p.Column, level, printable(subject+p.Message))
	}
	_ = a.console.write(a.Stderr, text)
}
