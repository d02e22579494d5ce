package flow

import (
	"errors"
	"io"
	"iter"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

type Overrides struct {
	Variables, Env   map[string]string
	Limits           model.Limits
	Timeout          time.Duration
	Retries          *int
	FailFast, NoInit bool
	Network          model.NetworkMode
	Pool             string
	Credentials      []model.Credential
}
type Compiled struct {
	Plan     model.Plan
	Retries  int
	Pool     string
	Warnings []string
}
type Command struct {
	Image            string
	Entrypoint, Args []string
	WorkDir          string
}
type Scope struct {
	Job, Node, Namespace string
	Results              func(task int) (map[string]model.Result, bool)
}
type Collector struct{}
type LogSource func(task int) iter.Seq2[model.LogChunk, error]

func Compile(*jobspec.Definition, Overrides) (Compiled, error) {
	return Compiled{}, errors.ErrUnsupported
}
func CompileCommand(Command, Overrides) (Compiled, error) { return Compiled{}, errors.ErrUnsupported }
func Resolve(*model.Plan, int, Scope) (model.Action, error) {
	return model.Action{}, errors.ErrUnsupported
}
func NewCollector([]model.ResultRule) *Collector                 { return &Collector{} }
func (c *Collector) Add(model.LogChunk)                          {}
func (c *Collector) Finish() (map[string]model.Result, []string) { return nil, nil }
func WriteState(io.Writer, *model.Job, *model.Plan, []model.TaskState, LogSource) error {
	return errors.ErrUnsupported
}
