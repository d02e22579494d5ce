package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

type explanationView struct {
	// ID and State are absent from a dry run.
	ID         string          `json:"id,omitempty"`
	State      string          `json:"state,omitempty"`
	Verdict    string          `json:"verdict,omitempty"`
	CanEverFit *bool           `json:"can_ever_fit"`
	Reason     string          `json:"reason"`
	Advice     string          `json:"advice"`
	Node       string          `json:"node"`
	Pool       string          `json:"pool"`
	Priority   int32           `json:"priority"`
	Booked     resourcesView   `json:"booked"`
	Groups     []nodeGroupView `json:"groups"`
	Details    []string        `json:"details"`
}

type nodeGroupView struct {
	Kind  string   `json:"kind"`
	Count int32    `json:"count"`
	Nodes []string `json:"nodes"`
	Text  string   `json:"text"`
}

func newExplanationView(j *berthv1.Job, e *berthv1.Explanation) explanationView {
	job := newJobView(j)
	view := explanationView{
		ID: job.ID, Pool: job.Pool, Priority: job.Priority, Booked: job.Booked,
		Verdict: e.GetVerdict(), CanEverFit: e.CanEverFit, Reason: e.GetReason(), Advice: e.GetAdvice(), Node: e.GetNode(),
		Groups: []nodeGroupView{}, Details: append([]string{}, e.GetDetails()...),
	}
	if job.ID != "" {
		view.State = job.State
	}
	for _, g := range e.GetGroups() {
		view.Groups = append(view.Groups, nodeGroupView{g.GetKind(), g.GetCount(), g.GetNodes(), g.GetText()})
	}
	return view
}

func (a *app) explainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "explain ID", Short: "Say why a job waits or failed, and what to do about it", Args: argCount(1, 1)}
	asJSON := addOutputFlag(cmd)
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, args []string) error {
		got, err := c.Jobs.ExplainJob(ctx, &berthv1.ExplainJobRequest{Id: args[0]})
		if err != nil {
			return err
		}
		return newExplanationView(got.GetJob(), got.GetExplanation()).write(a.Stdout, *asJSON)
	})
	return cmd
}

// dryRun is `berth run --dry-run`. It uploads nothing, so the job's copies are left out.
func (a *app) dryRun(ctx context.Context, c *client.Client, f *runFlags, request *berthv1.SubmitJobRequest) error {
	request.Options.Mounts = slices.DeleteFunc(f.files.parsed, func(m *berthv1.Mount) bool { return m.GetSource() == nil })
	if f.sweep.matrix != nil {
		a.console.say("the sweep has %d rows; this is about the first", len(f.sweep.matrix.Rows))
		target := &request.Options.Variables
		if f.image != "" {
			target = &request.Options.Env
		}
		*target = f.sweep.variableSets(*target)[0]
	}
	got, err := c.Jobs.DryRunJob(ctx, &berthv1.DryRunJobRequest{Submission: request})
	if err != nil {
		return err
	}
	for _, warning := range got.GetWarnings() {
		a.console.say("warning: %s", warning)
	}
	view := newExplanationView(got.GetJob(), got.GetExplanation())
	if err := view.write(a.Stdout, *f.format == formatJSON); err != nil || view.Verdict != "refused" {
		return err
	}
	return exitError(exitRefused)
}

func (v explanationView) write(w io.Writer, asJSON outputFlag) error {
	if asJSON {
		return writeJSON(w, v)
	}
	rows := [][]string{{"Job:", v.headline()}, {"Why:", v.Reason}}
	for _, detail := range v.Details {
		rows = append(rows, []string{"", detail})
	}
	if v.CanEverFit != nil {
		rows = append(rows, []string{"Asks:", fmt.Sprintf("%s in the pool %s, at priority %d", v.Booked, v.Pool, v.Priority)})
		if *v.CanEverFit {
			rows = append(rows, []string{"Can ever fit:", "yes"})
		} else {
			rows = append(rows, []string{"Can ever fit:", "no, never with the nodes and the quota that there are"})
		}
	}
	if v.Advice != "" {
		rows = append(rows, []string{"Way out:", v.Advice})
	}
	if err := writeTable(w, rows); err != nil || len(v.Groups) < 2 {
		return err
	}
	rows = [][]string{{}, {"NODES", "STATE"}}
	for _, g := range v.Groups {
		names := strings.Join(g.Nodes, ", ")
		if more := int(g.Count) - len(g.Nodes); more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		rows = append(rows, []string{names, strings.TrimPrefix(g.Text, fmt.Sprint(g.Count, " "))})
	}
	return writeTable(w, rows)
}

func (v explanationView) headline() string {
	switch state := strings.ReplaceAll(v.State, "-", " "); {
	case v.State == "succeeded" || v.State == "failed" || v.State == "timed-out":
		return v.ID + " has " + state
	case v.ID != "":
		return v.ID + " is " + state
	case v.Verdict == "starts":
		return "would start now, on node " + v.Node
	case v.Verdict == "refused":
		return "would be refused"
	}
	return "would wait in the queue"
}
