package native

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/model"
)

const (
	maxSweepPage = 100
	maxRowPage   = 1000
	// maxRowPageBytes ends a page early, since results may be large.
	maxRowPageBytes = 4 << 20
)

type sweepService struct{ jobs *jobs.Service }

func (s sweepService) SubmitSweep(ctx context.Context, r *berthv1.SubmitSweepRequest) (*berthv1.SubmitSweepResponse, error) {
	submission, err := submissionOf(ctx, r.GetJob())
	if err == nil {
		submission.Key, err = keyOf(r)
	}
	if err != nil {
		return nil, err
	}
	id, warnings, err := s.jobs.SubmitSweep(ctx, submission, matrixOf(r))
	return &berthv1.SubmitSweepResponse{Id: id, Warnings: texts(warnings)}, err
}

func (s sweepService) DryRunSweep(ctx context.Context, r *berthv1.DryRunSweepRequest) (*berthv1.DryRunSweepResponse, error) {
	submission, err := submissionOf(ctx, r.GetSweep().GetJob())
	if err != nil {
		return nil, err
	}
	e, warnings, err := s.jobs.DryRunSweep(ctx, submission, matrixOf(r.GetSweep()))
	return &berthv1.DryRunSweepResponse{Row: int32(e.Job.Sweep.Row), Job: wireJob(e.Job), Explanation: wireExplanation(e), Warnings: texts(warnings)}, err
}

func matrixOf(r *berthv1.SubmitSweepRequest) jobs.Matrix {
	matrix := jobs.Matrix{Parallel: int(r.GetParallel()), Rows: make([][]model.Variable, len(r.GetRows()))}
	for i, row := range r.GetRows() {
		for _, v := range row.GetVariables() {
			matrix.Rows[i] = append(matrix.Rows[i], model.Variable{Name: v.GetName(), Value: v.GetValue()})
		}
	}
	return matrix
}

func pageSize(asked int32, most int) int {
	if asked <= 0 {
		return most
	}
	return min(int(asked), most)
}

func (s sweepService) ListSweeps(ctx context.Context, r *berthv1.ListSweepsRequest) (*berthv1.ListSweepsResponse, error) {
	response := &berthv1.ListSweepsResponse{}
	for sweep, err := range s.jobs.Sweeps(ctx, namespaceOf(ctx), r.GetPageToken()) {
		if err != nil {
			return nil, err
		}
		if response.Sweeps = append(response.Sweeps, s.wireSweep(ctx, sweep)); len(response.Sweeps) == pageSize(r.GetPageSize(), maxSweepPage) {
			response.NextPageToken = sweep.ID
			break
		}
	}
	return response, nil
}

func (s sweepService) WatchSweep(ctx context.Context, r *berthv1.WatchSweepRequest, stream *connect.ServerStream[berthv1.WatchSweepResponse]) error {
	var last *berthv1.Sweep
	for sweep, err := range s.jobs.WatchSweep(ctx, namespaceOf(ctx), r.GetId()) {
		if err != nil {
			return err
		}
		if wire := s.wireSweep(ctx, sweep); !proto.Equal(wire, last) {
			last, err = wire, stream.Send(&berthv1.WatchSweepResponse{Sweep: wire})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s sweepService) ListSweepRows(ctx context.Context, r *berthv1.ListSweepRowsRequest) (*berthv1.ListSweepRowsResponse, error) {
	after, err := strconv.Atoi("0" + r.GetPageToken())
	if err != nil {
		return nil, model.Refuse(model.ErrInvalid, errors.New("the page token is not one that this server gave out"))
	}
	sweep, err := s.jobs.GetSweep(ctx, namespaceOf(ctx), r.GetId())
	if err != nil {
		return nil, err
	}
	response, size := &berthv1.ListSweepRowsResponse{Sweep: s.wireSweep(ctx, sweep)}, 0
	for _, job := range sweep.Jobs {
		if job.Sweep.Row <= after {
			continue
		}
		if len(response.Rows) == pageSize(r.GetPageSize(), maxRowPage) || size > maxRowPageBytes {
			response.NextPageToken = strconv.Itoa(job.Sweep.Row - 1)
			break
		}
		view, err := s.jobs.Get(ctx, job.ID)
		if errors.Is(err, model.ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		row := wireRow(view)
		response.Rows, size = append(response.Rows, row), size+proto.Size(row)
	}
	return response, nil
}

func (s sweepService) StopSweep(ctx context.Context, r *berthv1.StopSweepRequest) (*berthv1.StopSweepResponse, error) {
	id, err := s.jobs.StopSweep(ctx, namespaceOf(ctx), r.GetId(), stopOrKill(r.GetKill()))
	return &berthv1.StopSweepResponse{Id: id}, err
}

func (s sweepService) RetrySweep(ctx context.Context, r *berthv1.RetrySweepRequest) (*berthv1.RetrySweepResponse, error) {
	key, err := keyOf(r)
	if err != nil {
		return nil, err
	}
	id, err := s.jobs.RetrySweep(ctx, jobs.Retry{Namespace: namespaceOf(ctx), Sweep: r.GetId(), Trusted: callerOf(ctx).Platform(), Key: key})
	return &berthv1.RetrySweepResponse{Id: id}, err
}

func (s sweepService) DeleteSweep(ctx context.Context, r *berthv1.DeleteSweepRequest) (*berthv1.DeleteSweepResponse, error) {
	id, err := s.jobs.DeleteSweep(ctx, namespaceOf(ctx), r.GetId(), r.GetForce())
	return &berthv1.DeleteSweepResponse{Id: id}, err
}

func (s sweepService) wireSweep(ctx context.Context, sweep jobs.Sweep) *berthv1.Sweep {
	first := sweep.Jobs[0]
	wire := &berthv1.Sweep{
		Id: sweep.ID, Name: first.Name, Rows: int32(first.Sweep.Rows), Parallel: int32(first.Sweep.Parallel), CreatedAt: timestamp(sweep.CreatedAt),
	}
	for _, job := range sweep.Jobs {
		switch job.Phase {
		case model.JobQueued:
			wire.Queued++
		case model.JobSucceeded:
			wire.Succeeded++
		case model.JobFailed, model.JobTimedOut:
			wire.Failed++
		case model.JobStopped:
			wire.Stopped++
		default:
			wire.Running++
		}
	}
	if code, ended := sweep.ExitCode(); ended {
		wire.ExitCode = new(int32(code))
	}
	if i := slices.IndexFunc(sweep.Jobs, func(job model.Job) bool { return job.Phase == model.JobQueued && !job.Held() }); i >= 0 && wire.Running == 0 {
		next := sweep.Jobs[i]
		_ = s.jobs.FillReasons(ctx, &next) // else it has a general one
		wire.Reason = text(next.Reason)
	}
	return wire
}

func wireRow(v *jobs.View) *berthv1.SweepRow {
	row := &berthv1.SweepRow{Row: int32(v.Job.Sweep.Row), Job: wireJob(v.Job)}
	for _, variable := range v.Job.Sweep.Variables {
		row.Variables = append(row.Variables, &berthv1.Variable{Name: variable.Name, Value: variable.Value})
	}
	for i, task := range v.Plan.Tasks {
		for _, rule := range task.Results {
			result := &berthv1.SweepResult{Op: task.Name, Name: rule.Name}
			if collected, ok := v.Tasks[i].Results[rule.Name]; ok {
				result.Result = wireResult(collected)
			}
			row.Results = append(row.Results, result)
		}
	}
	return row
}
