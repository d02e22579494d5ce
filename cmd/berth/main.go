// Command berth is Berth's command line, server and node. This package only
// wires them together.
package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/cli"
	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/agent"
	"github.com/berth/berth/internal/node/gpu"
)

// version is set by the linker.
var version = "devel"

func main() {
	os.Exit(cli.Main(context.Background(), cli.Env{
		Args: os.Args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		Version: version, Machine: machine{}, Check: flow.Check,
	}))
}

// machine implements cli.Machine.
type machine struct{}

func nodeDir(home string) string { return filepath.Join(home, "node") }

func (machine) Enter(home string) error { return agent.Enter(nodeDir(home)) }

func gpuConfig(c cli.NodeConfig) gpu.Config { return gpu.Config{Offer: c.GPUs, SpecDirs: c.CDIDirs} }

func (machine) Inspect(ctx context.Context, c cli.ServerConfig) []cli.Finding {
	return findings(agent.Inspect(ctx, gpuConfig(c.NodeConfig)))
}

func (machine) Try(ctx context.Context, scratch, runtime string) []cli.Finding {
	return findings(agent.Try(ctx, nodeDir(scratch), runtime))
}

func findings(all []model.Finding) []cli.Finding {
	converted := make([]cli.Finding, len(all))
	for i, f := range all {
		converted[i] = cli.Finding{Subject: f.Subject, Level: string(f.Level), Detail: f.Detail, Remedy: f.Remedy}
	}
	return converted
}
