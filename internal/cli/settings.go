package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

const (
	settingsFile = "settings.yaml"

	defaultLogLimit = 64 << 20
	minLogLimit     = 1 << 20
	// backgroundIdleExit applies to a server that a command started.
	backgroundIdleExit = 30 * time.Minute
)

// settings are the server's flags, which the settings file can also give.
type settings struct {
	flags    *pflag.FlagSet
	runtime  string
	logLimit sizeFlag
	cpu      cpuFlag
	memory   sizeFlag
	idleExit time.Duration
}

func addSettings(to *pflag.FlagSet) *settings {
	s := &settings{flags: pflag.NewFlagSet("", pflag.ContinueOnError), logLimit: defaultLogLimit}
	s.flags.StringVar(&s.runtime, "runtime", "", "OCI runtime (default: crun if it works here, else runc)")
	s.flags.Var(&s.logLimit, "log-limit", "disk space for each op's log")
	s.flags.Var(&s.cpu, "cpu", "CPUs that jobs may book (default: all)")
	s.flags.Var(&s.memory, "memory", "memory that jobs may book (default: all)")
	s.flags.DurationVar(&s.idleExit, "idle-exit", 0, "exit after this long with nothing to do (default: never, or 30m in the background)")
	to.AddFlagSet(s.flags)
	return s
}

// load reads the settings file for what the flags have not set.
func (s *settings) load(h home, background bool) (ServerConfig, error) {
	path := h.path(settingsFile)
	if err := s.read(path); err != nil {
		return ServerConfig{}, fmt.Errorf("%s: %w", path, err)
	}
	if s.logLimit < minLogLimit {
		return ServerConfig{}, errors.New("log-limit must be at least 1M")
	}
	if s.idleExit < 0 {
		return ServerConfig{}, errors.New("idle-exit must not be negative")
	}
	if background && !s.flags.Changed("idle-exit") {
		s.idleExit = backgroundIdleExit
	}
	return ServerConfig{Runtime: s.runtime, LogLimit: int64(s.logLimit), MilliCPU: int64(s.cpu), Memory: int64(s.memory), IdleExit: s.idleExit}, nil
}

func (s *settings) read(path string) error {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var values map[string]string
	if err := yaml.Unmarshal(text, &values); err != nil {
		return fmt.Errorf("it must have lines such as \"runtime: runc\": %w", err)
	}
	for name, value := range values {
		switch flag := s.flags.Lookup(name); {
		case flag == nil:
			return fmt.Errorf("%q is not a setting; they are the flags in `berth server --help`", name)
		case !flag.Changed:
			if err := s.flags.Set(name, value); err != nil {
				return err
			}
		}
	}
	return nil
}
