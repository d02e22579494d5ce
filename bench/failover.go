package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

const (
	failoverRounds = 3
	// failoverLimit is what the docs promise.
	failoverLimit = 10 * time.Second
)

// A peerServer is one of two that share a database.
type peerServer struct {
	command, flags []string
	process        *exec.Cmd
}

// failover times how long the standby takes to commit a write of its own, once the
// active server has been stopped, killed or frozen.
func failover(ctx context.Context, l *lab) error {
	database, err := l.postgres()
	if err != nil {
		return err
	}
	var pair [2]*peerServer
	for i := range pair {
		home := l.path(fmt.Sprint("server", i))
		p := &peerServer{
			command: []string{"env", "BERTH_HOME=" + home, filepath.Join(os.Getenv("BERTH_BIN"), "berth")},
			flags:   []string{"server", "--no-node", "--database", database, "--listen", fmt.Sprint("127.0.0.1:", 8441+i)},
		}
		if pair[i] = p; i > 0 {
			if _, err := output(ctx, "install", "-D", "-m", "600", l.path("server0/server/berth.key"), filepath.Join(home, "server/berth.key")); err != nil {
				return err
			}
		}
		l.onClose(p.kill)
		if err := p.start(ctx); err != nil {
			return err
		}
	}
	fmt.Printf("Failover: until the standby has committed a write, in %d rounds\n", failoverRounds)
	for _, way := range []struct {
		name   string
		signal syscall.Signal
	}{{"stopped", syscall.SIGTERM}, {"killed", syscall.SIGKILL}, {"frozen", syscall.SIGSTOP}} {
		var times []time.Duration
		for range failoverRounds {
			took, err := takeOver(ctx, pair[0], pair[1], way.signal)
			if err != nil {
				return err
			}
			times, pair[0], pair[1] = append(times, took), pair[1], pair[0]
		}
		slices.Sort(times)
		fmt.Printf("  active server %-8s median %.2f s, longest %.2f s\n", way.name, times[len(times)/2].Seconds(), slices.Max(times).Seconds())
		if slices.Max(times) > failoverLimit {
			return fmt.Errorf("a takeover took longer than %s", failoverLimit)
		}
	}
	return nil
}

// takeOver leaves the former active server standing by.
func takeOver(ctx context.Context, active, standby *peerServer, signal syscall.Signal) (time.Duration, error) {
	began := time.Now()
	if err := active.process.Process.Signal(signal); err != nil {
		return 0, err
	}
	if err := standby.await(ctx, func(role string) bool { return role == "active" }); err != nil {
		return 0, err
	}
	if _, err := output(ctx, with(standby.command, "node", "token")...); err != nil {
		return 0, err
	}
	took := time.Since(began)
	_ = active.kill()
	return took, active.start(ctx)
}

func (p *peerServer) start(ctx context.Context) error {
	p.process = exec.Command(p.command[0], with(p.command[1:], p.flags...)...)
	if err := p.process.Start(); err != nil {
		return err
	}
	return p.await(ctx, func(string) bool { return true })
}

func (p *peerServer) kill() error {
	if p.process != nil && p.process.Process != nil {
		_ = p.process.Process.Kill() // it may have ended
		_ = p.process.Wait()
	}
	return nil
}

func (p *peerServer) await(ctx context.Context, wanted func(role string) bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		var status struct{ Role string }
		text, err := output(ctx, with(p.command, "server", "status", "-o", "json")...)
		if err == nil && json.Unmarshal([]byte(text), &status) == nil && wanted(status.Role) {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("a server did not take its role: %w", err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
