package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	opCount  = 1000
	logBytes = 1 << 30
)

// manyOps runs a job of many ops, in a row and then all at once, and reports
// the server's memory.
func manyOps(ctx context.Context, l *lab) error {
	fmt.Printf("\nOne job of %d ops that each print a line and have a result\n", opCount)
	for _, shape := range []struct{ name, execution string }{{"in a row", "{}"}, {"in one group", `{"group": "all"}`}} {
		ops := make([]string, opCount)
		for i := range ops {
			ops[i] = fmt.Sprintf(`{"type": "container/run", "id": "op%d", "execution": %s, "results": {"n": "\\d+"},
				"args": {"image": %q, "cmd": ["echo", "%[1]d"]}}`, i, shape.execution, image)
		}
		file := l.path("ops.json")
		if err := os.WriteFile(file, []byte(`{"version": "0.1", "ops": [`+strings.Join(ops, ",")+"]}"), 0o600); err != nil {
			return err
		}
		s, err := l.berth(ctx)
		if err != nil {
			return err
		}
		began := time.Now()
		lines, err := output(ctx, with(s.command, "run", file)...)
		if err != nil {
			return err
		}
		if got := strings.Count(lines, "\n") + 1; got != opCount {
			return fmt.Errorf("the job printed %d lines, not %d", got, opCount)
		}
		if err := s.report(ctx, shape.name, time.Since(began)); err != nil {
			return err
		}
	}
	return nil
}

// largeLog copies a task's output through `berth run`, then reads the flow
// state, which holds what the log's bound has kept.
func largeLog(ctx context.Context, l *lab) error {
	fmt.Println("\nOne task that logs 1 GiB in lines of 100 bytes")
	s, err := l.berth(ctx)
	if err != nil {
		return err
	}
	script := fmt.Sprintf("yes %s | head -c 1048576 > /mib; for i in $(seq %d); do cat /mib; done", strings.Repeat("x", 99), logBytes>>20)
	began := time.Now()
	got, err := countOutput(ctx, with(s.command, "run", "--image", image, "--", "sh", "-c", script))
	if err != nil {
		return err
	}
	took := time.Since(began)
	if got != logBytes {
		return fmt.Errorf("berth run printed %d bytes, not %d", got, logBytes)
	}
	id, err := output(ctx, with(s.command, "job", "ls", "-q")...)
	if err != nil {
		return err
	}
	if _, err := countOutput(ctx, with(s.command, "job", "result", id)); err != nil {
		return err
	}
	return s.report(ctx, "every byte through berth run", took)
}

func countOutput(ctx context.Context, command []string) (int64, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	n, _ := io.Copy(io.Discard, stdout)
	return n, cmd.Wait()
}

func (s *server) report(ctx context.Context, what string, took time.Duration) error {
	if err := s.settle(ctx); err != nil {
		return err
	}
	peak, err := s.peakMegabytes()
	if err == nil {
		fmt.Printf("%-30s %5.1f s  server's peak memory %.0f MB\n", what, took.Seconds(), peak)
	}
	return err
}
