package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

const (
	joinVariable = "BERTH_JOIN_TOKEN"
	// agentDir is apart from the server's, so that neither takes the other's tasks for strays.
	agentDir  = "agent"
	agentLock = "agent.lock"
)

// AgentConfig is the outcome of `berth agent`'s flags and settings.
type AgentConfig struct {
	NodeConfig
	// Dir exists, is locked for this agent and has no symbolic links.
	Dir string
	// Token is empty if none was given. Name, Pool and Labels come only with one.
	Token      string
	Name, Pool string
	Labels     map[string]string
}

func (a *app) agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent [--join TOKEN]",
		Short: "Make this machine a node of a cluster, and run its work",
		Long: `Make this machine a node of a cluster, and run its work in the foreground.

"berth node token" on the server prints a token. Once the machine has joined it
needs none. It opens no port. The flags from --runtime on can also be given in
` + settingsFile + ` in BERTH_HOME. Running tasks go on when the agent stops, and the
next one takes them over.`,
		Args: argCount(0, 0),
	}
	var config AgentConfig
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&config.Token, "join", "", "the `token` to join with (default: $"+joinVariable+", which other users cannot see)")
	f.StringVar(&config.Name, "name", "", "the node's name (default: the host name)")
	f.StringVar(&config.Pool, "pool", "", "the pool to join (default: the token's, or \"default\")")
	labels := f.StringArray("label", nil, "a label to join with, as `KEY=VALUE`")
	settings := addNodeSettings(f)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := a.needLinux("an agent"); err != nil {
			return err
		}
		if f.Changed("join") && config.Token == "" {
			return errors.New("--join is empty; `berth node token` on the server prints a token")
		}
		config.Token = cmp.Or(config.Token, os.Getenv(joinVariable))
		if config.Labels, err = parsePairs("--label", *labels, false); err != nil {
			return err
		}
		h, err := ownHome()
		if err != nil {
			return err
		}
		loaded, err := settings.load(h, false)
		if err != nil {
			return err
		}
		lock, err := h.lockPatiently(agentLock)
		if errors.Is(err, errLocked) {
			return fmt.Errorf("an agent is already running in %s; for a second node on this machine, set %s to another directory", h, homeVariable)
		}
		if err != nil {
			return err
		}
		defer lock.Close()
		config.NodeConfig, config.Dir = loaded.NodeConfig, h.path(agentDir)
		if err := os.MkdirAll(config.Dir, 0o700); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		return a.Machine.Work(ctx, config)
	}
	return cmd
}
