package native

import (
	"context"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/control/jobs"
)

func (s jobService) ExplainJob(ctx context.Context, r *berthv1.ExplainJobRequest) (*berthv1.ExplainJobResponse, error) {
	e, err := s.jobs.Explain(ctx, r.GetId())
	return &berthv1.ExplainJobResponse{Job: wireJob(e.Job), Explanation: wireExplanation(e)}, err
}

func (s jobService) DryRunJob(ctx context.Context, r *berthv1.DryRunJobRequest) (*berthv1.DryRunJobResponse, error) {
	sub, err := submissionOf(ctx, r.GetSubmission())
	if err != nil {
		return nil, err
	}
	e, warnings, err := s.jobs.DryRun(ctx, sub)
	return &berthv1.DryRunJobResponse{Job: wireJob(e.Job), Explanation: wireExplanation(e), Warnings: texts(warnings)}, err
}

func wireExplanation(e jobs.Explanation) *berthv1.Explanation {
	wire := &berthv1.Explanation{Verdict: string(e.Verdict), Reason: text(e.Summary), Advice: text(e.Advice), Node: e.Node, Details: texts(e.Details)}
	if e.Verdict != "" {
		wire.CanEverFit = &e.CanEverFit
	} else {
		wire.Node = e.Job.Node
	}
	for _, g := range e.Groups {
		wire.Groups = append(wire.Groups, &berthv1.NodeGroup{Kind: string(g.Kind), Count: int32(g.Count), Nodes: g.Examples, Text: text(g.Text)})
	}
	return wire
}
