package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/contexts"
)

func (a *app) contextCommand() *cobra.Command {
	cmd := group("context", "List, choose and remove the clusters that you have logged in to",
		a.contextListCommand(), a.contextUseCommand(), a.contextRemoveCommand())
	cmd.Long = cmd.Short + `.

Commands go to the first of: --context, ` + serverVariable + `, ` + contextVariable + `, the current
context, and "local", the server on this machine. Each ` + homeVariable + ` has its own current context.`
	return cmd
}

func completeContexts(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	f, _ := contexts.Load()
	return f.Names(), cobra.ShellCompDirectiveNoFileComp
}

type contextView struct {
	Name      string   `json:"name"`
	Current   bool     `json:"current"`
	Addresses []string `json:"addresses"`
	Namespace string   `json:"namespace"`
	Principal string   `json:"principal"`
	LoggedIn  bool     `json:"logged_in"`
	// Authority is a fingerprint, "file" or "public", and empty for the local server.
	Authority string `json:"authority"`
}

func (a *app) contextListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List contexts, and mark the one that commands go to", Args: argCount(0, 0)}
	asJSON := addOutputFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		f, err := contexts.Load()
		if err != nil {
			return err
		}
		views, rows := []contextView{}, [][]string{{"", "NAME", "ADDRESSES", "NAMESPACE", "PRINCIPAL"}}
		if h, err := findHome(); err == nil && a.Machine != nil {
			views = append(views, contextView{Name: contexts.Local, Addresses: []string{h.url()}, Principal: contexts.Local, LoggedIn: true})
		}
		for _, name := range f.Names()[1:] {
			c := f.Contexts[name]
			if strings.Contains(c.Authority, "\n") {
				c.Authority = "file"
			}
			views = append(views, contextView{name, false, c.Addresses, c.Namespace, c.Principal, c.LoggedIn(), cmp.Or(c.Authority, "public")})
		}
		for i, v := range views {
			row := []string{"", v.Name, strings.Join(v.Addresses, ","), v.Namespace, cmp.Or(v.Principal, "(logged out)")}
			if views[i].Current = !a.serverFromEnv() && v.Name == a.contextName(f); views[i].Current {
				row[0] = "*"
			}
			rows = append(rows, row)
		}
		if a.serverFromEnv() {
			a.warnOfOverride("")
		}
		if *asJSON {
			return writeJSON(a.Stdout, views)
		}
		return writeTable(a.Stdout, rows)
	}
	return cmd
}

// warnOfOverride says so if the environment keeps commands from going to a context.
func (a *app) warnOfOverride(name string) {
	if os.Getenv(serverVariable) != "" {
		a.console.say("warning: %s is set, and commands go there until you unset it", serverVariable)
	} else if other := os.Getenv(contextVariable); other != "" && other != name {
		a.console.say("warning: %s is set, and commands go to %s until you unset it", contextVariable, other)
	}
}

func (a *app) contextUseCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "use NAME",
		Short:             "Make a context the current one; with --namespace, also change its namespace",
		Args:              argCount(1, 1),
		ValidArgsFunction: completeContexts,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, setNamespace := args[0], cmd.Flags().Changed("namespace")
			err := contexts.Update(func(f contexts.File) error {
				if name == contexts.Local && setNamespace {
					return fmt.Errorf("the local context keeps no namespace; set %s", namespaceVariable)
				} else if name == contexts.Local {
					delete(f.Current, homeKey())
					return a.needLinux("a local server")
				}
				c, err := f.Find(name)
				if setNamespace {
					c.Namespace = a.namespace
				}
				f.Contexts[name], f.Current[homeKey()] = c, name
				return err
			})
			if err == nil {
				a.console.say("commands now go to the context %s", name)
				a.warnOfOverride(name)
			}
			return err
		},
	}
}

func (a *app) contextRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm NAME...",
		Aliases:           []string{"remove"},
		Short:             "Forget contexts, with their credentials",
		Args:              argCount(1, -1),
		ValidArgsFunction: completeContexts,
		RunE: func(_ *cobra.Command, names []string) error {
			return a.forEach(names, func(name string) (string, error) {
				var wasCurrent bool
				err := contexts.Update(func(f contexts.File) error {
					if name == contexts.Local {
						return errors.New("the local context is always there; `berth server stop` ends its server")
					}
					_, err := f.Find(name)
					wasCurrent = f.Current[homeKey()] == name
					delete(f.Contexts, name)
					maps.DeleteFunc(f.Current, func(_, current string) bool { return current == name })
					return err
				})
				if err == nil && wasCurrent && a.Machine != nil {
					a.console.say("commands now go to the server on this machine")
				}
				return name, err
			})
		},
	}
}

func (a *app) logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "logout",
		Short: "Forget the credential of the current context, or that of --context",
		Long: `Forget the credential of the current context, or that of --context. The addresses and
the authority stay, for the next "berth login". The credential itself is not revoked.`,
		Args: argCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			var name string
			err := contexts.Update(func(f contexts.File) error {
				if name = a.contextName(f); name == contexts.Local {
					return errors.New("the local context needs no login; name another with --context, from `berth context ls`")
				}
				c, err := f.Find(name)
				c.Token, c.Certificate, c.Principal = "", "", ""
				f.Contexts[name] = c
				return err
			})
			if err == nil {
				a.console.say("logged out of the context %s; a copy of the credential would still work until an admin revokes it", name)
			}
			return err
		},
	}
}
