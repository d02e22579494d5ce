package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/link/remote"
	"github.com/berth/berth/internal/model"
)

const (
	simulatedNodes = 1000
	// slots is how many jobs with the default request fill a simulated node.
	slots       = 20
	callsAtOnce = 256
)

// placements runs a real server, with its database on disk, for nodes that join over
// the real link and run nothing. A placement counts once its node has received it.
func placements(ctx context.Context, l *lab) error { return placeWith(ctx, l) }

func placeWith(ctx context.Context, l *lab, flags ...string) error {
	s, err := l.berth(ctx, append(flags, "--no-node", "--listen", "127.0.0.1:8443")...)
	if err != nil {
		return err
	}
	status, err := s.status(ctx)
	if err != nil {
		return err
	}
	c, err := client.New(client.Config{URL: status.URL})
	if err != nil {
		return err
	}
	defer c.Close()
	f, err := newFleet(ctx, c)
	defer f.close()
	if err != nil {
		return err
	}

	const jobs = simulatedNodes * slots
	fmt.Printf("\n%d jobs on %d simulated nodes, which share the machine with the server\n", jobs, simulatedNodes)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "each placement comes with\tplacements a second\tserver's CPU time for each")
	measure := func(name string, cause func() error) error {
		cpu, err := cpuTime(s.pid)
		if err != nil {
			return err
		}
		began := time.Now()
		if err := cause(); err != nil {
			return err
		}
		if err := f.await(ctx, jobs); err != nil {
			return err
		}
		took := time.Since(began)
		after, err := cpuTime(s.pid)
		fmt.Fprintf(table, "%s\t%.0f\t%d µs\n", name, jobs/took.Seconds(), ((after - cpu) / jobs).Microseconds())
		return err
	}
	submit := func() error {
		request := &berthv1.SubmitJobRequest{Source: &berthv1.SubmitJobRequest_Command{Command: &berthv1.Command{Image: image, Args: []string{"true"}}}}
		return inParallel(ctx, jobs, callsAtOnce, func(ctx context.Context, _ int) error {
			_, err := c.Jobs.SubmitJob(ctx, request)
			return err
		})
	}
	assign := func(duty string) error {
		return inParallel(ctx, simulatedNodes, callsAtOnce, func(ctx context.Context, i int) error {
			_, err := c.Nodes.UpdateNode(ctx, &berthv1.UpdateNodeRequest{Id: nodeName(i), Duty: duty})
			return err
		})
	}
	// Each measure fills the nodes.
	for _, step := range []func() error{
		func() error { return assign("cordoned") },
		submit,
		func() error {
			return measure("nothing else: queued jobs, as nodes open", func() error { return assign("open") })
		},
		func() error { return f.finishAll(ctx) },
		func() error { return measure("the job's submission through the API", submit) },
		submit,
		func() error {
			return measure("a report that ends and releases another job", func() error { return f.finishAll(ctx) })
		},
	} {
		if err := step(); err != nil {
			return err
		}
	}
	peak, err := s.peakMegabytes()
	if err == nil {
		err = table.Flush()
		fmt.Printf("server's peak memory %.0f MB\n", peak)
	}
	return err
}

func inParallel(ctx context.Context, count, workers int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range workers {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				if err := do(ctx, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// A fleet is simulated nodes.
type fleet struct {
	sessions []link.Session
	// arrivals has what the nodes receive, and held what await has taken of that.
	arrivals chan arrival
	held     []arrival
}

type arrival struct {
	session    link.Session
	allocation string
}

func nodeName(i int) string { return fmt.Sprint("node-", i) }

// An idleNode answers what a server asks of every node.
type idleNode struct{ link.Node }

func (idleNode) Ping(context.Context) error                { return nil }
func (idleNode) Require(context.Context, model.Pool) error { return nil }

// newFleet returns when all nodes are connected.
func newFleet(ctx context.Context, c *client.Client) (*fleet, error) {
	f := &fleet{sessions: make([]link.Session, simulatedNodes), arrivals: make(chan arrival, simulatedNodes*slots)}
	token, err := c.Nodes.CreateJoinToken(ctx, &berthv1.CreateJoinTokenRequest{Uses: simulatedNodes})
	if err != nil {
		return f, err
	}
	invitation, err := link.ParseInvitation(model.Secret(token.GetText()))
	if err != nil {
		return f, err
	}
	return f, inParallel(ctx, simulatedNodes, 16, func(joining context.Context, i int) error {
		id, err := remote.NewIdentity()
		if err == nil {
			id, err = id.Join(joining, invitation, link.JoinRequest{Name: nodeName(i)})
		}
		if err != nil {
			return err
		}
		dialer := &remote.Client{Identity: id, Save: func(remote.Identity) error { return nil }, Log: slog.New(slog.DiscardHandler)}
		machine := model.Machine{Capacity: model.Resources{MilliCPU: slots * 50, Memory: slots * 64 << 20}}
		session, err := dialer.Connect(joining, model.Node{Machine: machine}, idleNode{})
		if err != nil {
			return err
		}
		f.sessions[i] = session
		if _, err := session.Assignments(joining); err != nil {
			return err
		}
		go f.receive(ctx, session)
		return nil
	})
}

// receive returns when the session is closed.
func (f *fleet) receive(ctx context.Context, session link.Session) {
	for {
		assignments, err := session.Assignments(ctx)
		if err != nil {
			return
		}
		for _, a := range assignments.Allocations {
			f.arrivals <- arrival{session, a.ID}
		}
	}
}

func (f *fleet) await(ctx context.Context, count int) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	seen := map[string]bool{}
	for f.held = nil; len(f.held) < count; {
		select {
		case a := <-f.arrivals:
			if !seen[a.allocation] {
				seen[a.allocation], f.held = true, append(f.held, a)
			}
		case <-ctx.Done():
			return fmt.Errorf("only %d of %d placements arrived: %w", len(f.held), count, ctx.Err())
		}
	}
	return nil
}

func (f *fleet) finishAll(ctx context.Context) error {
	return inParallel(ctx, len(f.held), callsAtOnce, func(ctx context.Context, i int) error {
		status := model.Status{Sequence: 1, Generation: 1, Phase: model.AllocationReleased, Outcome: model.Outcome{At: time.Now()}}
		return f.held[i].session.Report(ctx, model.Report{Allocation: f.held[i].allocation, Status: status})
	})
}

func (f *fleet) close() {
	for _, session := range f.sessions {
		if session != nil {
			session.Close()
		}
	}
}
