// Command berth-guest is the init of Berth's containers. It is static, so it
// runs in any image.
package main

import (
	"os"

	"github.com/berth/berth/internal/guest"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) > 1 && args[0] == guest.CommandInit:
		os.Exit(guest.Init(args[1:]))
	case len(args) > 1 && args[0] == guest.CommandExec:
		os.Exit(guest.Exec(args[1:]))
	case len(args) == 1 && args[0] == guest.CommandPause:
		guest.Pause()
	default:
		_, _ = os.Stderr.WriteString("berth-guest is started by berth; see `berth help`\n")
		os.Exit(2)
	}
}
