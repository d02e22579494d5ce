package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/cli/matrix"
)

// sweepFlags are `berth run`'s --matrix and --parallel.
type sweepFlags struct {
	file     string
	parallel int32
	// matrix is set by load if there is a file.
	matrix *matrix.Matrix
}

func (f *sweepFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.file, "matrix", "", "run once for each row of variables in this CSV, JSON or YAML `file`")
	cmd.Flags().Int32Var(&f.parallel, "parallel", 0, "with --matrix: run at most this many rows at a time (default: as many as fit)")
}

func (f *sweepFlags) load(a *app, cmd *cobra.Command, format tableFormat, args []string) error {
	switch flags := cmd.Flags(); {
	case !flags.Changed("matrix") && (flags.Changed("parallel") || format == formatCSV):
		return errors.New("--parallel and -o csv go with --matrix")
	case !flags.Changed("matrix"):
		return nil
	case flags.Changed("parallel") && f.parallel <= 0:
		return errors.New("--parallel must be above zero; leave it out to run as many as fit")
	case f.file == "-" && slices.Equal(args, []string{"-"}):
		return errors.New("the job file and --matrix cannot both be stdin")
	}
	source := a.Stdin
	if f.file != "-" {
		file, err := os.Open(f.file)
		if err != nil {
			return fmt.Errorf("--matrix: %w", err)
		}
		defer file.Close()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, matrix.MaxSize+1))
	if err == nil {
		f.matrix, err = matrix.Read(f.file, data)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", displayName(f.file), err)
	}
	for _, warning := range f.matrix.Warnings {
		a.console.say("warning: %s: %s", displayName(f.file), warning)
	}
	return nil
}

// variableSets returns the variables of each job that will be made.
func (f *sweepFlags) variableSets(shared map[string]string) []map[string]string {
	if f.matrix == nil {
		return []map[string]string{shared}
	}
	sets := make([]map[string]string, len(f.matrix.Rows))
	for i, row := range f.matrix.Rows {
		sets[i] = map[string]string{}
		maps.Copy(sets[i], shared)
		maps.Copy(sets[i], row)
	}
	return sets
}

func (f *sweepFlags) request(job *berthv1.SubmitJobRequest) *berthv1.SubmitSweepRequest {
	request := &berthv1.SubmitSweepRequest{Job: job, Parallel: f.parallel, IdempotencyKey: job.GetIdempotencyKey()}
	for _, values := range f.matrix.Rows {
		row := &berthv1.MatrixRow{}
		for _, name := range f.matrix.Columns {
			if value, ok := values[name]; ok {
				row.Variables = append(row.Variables, &berthv1.Variable{Name: name, Value: value})
			}
		}
		request.Rows = append(request.Rows, row)
	}
	return request
}

func (a *app) runSweep(ctx context.Context, c *client.Client, f *runFlags, job *berthv1.SubmitJobRequest, signals chan os.Signal) error {
	submitted, err := create(ctx, c, signals, c.Sweeps.SubmitSweep, f.sweep.request(job))
	if err != nil {
		return err
	}
	for _, warning := range submitted.GetWarnings() {
		a.console.say("warning: %s", warning)
	}
	if f.detach {
		return a.printID(submitted.GetId(), *f.format == formatJSON)
	}
	return a.attendSweep(ctx, c, submitted.GetId(), signals, *f.format, f.files.output)
}

// attendSweep follows a sweep to its end, prints its results, and fetches each row's
// outputs into a directory below outputs, if that is set.
func (a *app) attendSweep(ctx context.Context, c *client.Client, id string, signals chan os.Signal, format tableFormat, outputs string) error {
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	go a.stopOnSignal(ctx, "sweep", id, signals, leave, func(kill bool) error {
		_, err := ask(ctx, c, c.Sweeps.StopSweep, &berthv1.StopSweepRequest{Id: id, Kill: kill})
		return err
	})
	ended, err := a.awaitSweep(ctx, c, id)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	rows, err := sweepRows(ctx, c, id)
	if err == nil {
		err = writeSweepRows(a.Stdout, format, rows)
	}
	for i := 0; i < len(rows) && outputs != "" && err == nil; i++ {
		if job := rows[i].GetJob(); job.GetAttempts() > 0 {
			err = (&fileFlags{output: filepath.Join(outputs, strconv.Itoa(int(rows[i].GetRow())))}).fetchOutputs(ctx, a, c, job.GetId())
		}
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if *ended.ExitCode != 0 {
		a.console.say("`berth job logs JOB` shows a row's output, and `berth sweep retry %s` runs again what did not succeed", id)
	}
	return exitError(*ended.ExitCode)
}

// awaitSweep tells of each tenth of the rows that ends, and of what holds all of them up.
func (a *app) awaitSweep(ctx context.Context, c *client.Client, id string) (v sweepView, _ error) {
	told, reason := int32(-1), ""
	for update, err := range c.WatchSweep(ctx, id) {
		if err != nil {
			return v, err
		}
		v = newSweepView(update.GetSweep())
		if tenths := 10 * (v.Rows - v.Queued - v.Running) / v.Rows; tenths != told {
			told = tenths
			a.console.say("sweep %s: %s", v.ID, v.tally())
		}
		if v.Reason != "" && reason == "" {
			a.console.say("the next row is queued: %s", v.Reason)
		}
		reason = v.Reason
	}
	if v.ExitCode == nil {
		return v, fmt.Errorf("the server stopped telling of sweep %s; see `berth sweep get %[1]s`", id)
	}
	return v, nil
}
