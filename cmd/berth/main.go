// Command berth is Berth's command line, server and node. This package only
// wires them together. The server and the node need Linux, so each file that
// wires a part of them has that build constraint; elsewhere berth is a client.
package main

import (
	"context"
	"os"

	"github.com/berth/berth/internal/cli"
	"github.com/berth/berth/internal/flow"
)

// version is set by the linker.
var version = "devel"

func main() {
	os.Exit(cli.Main(context.Background(), cli.Env{
		Args: os.Args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		Version: version, Machine: thisMachine(), Check: flow.Check,
	}))
}
