package guest

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

const (
	// SecretEnvPath is a file of NAME=VALUE entries, each ended by a NUL byte, that the
	// guest adds to the command's environment. So no runtime ever sees or stores them.
	SecretEnvPath = "/dev/.berth-env"
	// CommandExec is the first argument of berth-guest that selects Exec.
	CommandExec = "exec"
)

// Exec becomes the command, for one that needs secret variables and must itself be
// PID 1. It returns only if that fails, with the exit code.
func Exec(args []string) int {
	syscall.CloseOnExec(launchFD)
	return cannotRun(args[0], launch(args, func(path string) error { return syscall.Exec(path, args, os.Environ()) }))
}

func loadSecretEnv() error {
	entries, err := os.ReadFile(SecretEnvPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for entry := range strings.SplitSeq(string(entries), "\x00") {
		if name, value, found := strings.Cut(entry, "="); found && err == nil {
			err = os.Setenv(name, value)
		}
	}
	return err
}
