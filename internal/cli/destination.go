package cli

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/berth/berth/client"
	"github.com/berth/berth/internal/cli/contexts"
)

const (
	tokenVariable   = "BERTH_TOKEN"
	contextVariable = "BERTH_CONTEXT"
)

// A destination is the server that commands go to.
type destination struct {
	// config has no URL for the server in BERTH_HOME.
	config client.Config
	// context is empty if BERTH_SERVER has named the server.
	context string
}

func (d destination) remote() bool {
	return d.config.URL != "" && !strings.HasPrefix(d.config.URL, "unix://")
}

func (d destination) String() string {
	if d.context == "" {
		return serverVariable + " (" + d.config.URL + ")"
	}
	return "the context " + d.context
}

// homeKey indexes contexts.File.Current.
func homeKey() string {
	dir := os.Getenv(homeVariable)
	if absolute, err := filepath.Abs(dir); dir != "" && err == nil {
		return absolute
	}
	return dir
}

// namedContext returns the context that the command line or the environment names.
func (a *app) namedContext() string { return cmp.Or(a.context, os.Getenv(contextVariable)) }

func (a *app) serverFromEnv() bool { return a.context == "" && os.Getenv(serverVariable) != "" }

// contextName returns the context that commands use unless BERTH_SERVER is set.
func (a *app) contextName(f contexts.File) string {
	return cmp.Or(a.namedContext(), f.Current[homeKey()], contexts.Local)
}

// destination is the first of --context, BERTH_SERVER, BERTH_CONTEXT, the current
// context and the local server.
func (a *app) destination() (d destination, err error) {
	switch {
	case a.serverFromEnv():
		if d.config, err = client.ConfigFromEnv(); err == nil && d.remote() && d.config.Token == "" {
			err = fmt.Errorf("%s names a remote server, and %s is not set; set it to a token from `berth token create`, or unset %[1]s and use `berth login`",
				serverVariable, tokenVariable)
		}
	case a.namedContext() == contexts.Local: // whatever has become of the file
		d.context = contexts.Local
	default:
		d, err = a.savedDestination()
	}
	d.config.Namespace = cmp.Or(a.namespace, d.config.Namespace)
	return d, err
}

func (a *app) savedDestination() (destination, error) {
	f, err := contexts.Load()
	d := destination{context: a.contextName(f)}
	if err != nil || d.context == contexts.Local {
		return d, err
	}
	saved, err := f.Find(d.context)
	if err != nil {
		return d, err
	}
	if !saved.LoggedIn() {
		return d, fmt.Errorf("you have logged out of the context %s; `berth login --context %[1]s` logs in again, and `berth context use NAME` changes to another", d.context)
	}
	d.config, err = configOf(saved)
	return d, err
}

func configOf(c contexts.Context) (client.Config, error) {
	config := client.Config{URL: strings.Join(c.Addresses, ","), Token: c.Token, Authority: c.Authority, Namespace: c.Namespace}
	if config.URL == "" {
		return config, errors.New("the context has no address; `berth login ADDRESS` gives it one")
	}
	if c.Certificate != "" {
		pair, err := tls.X509KeyPair([]byte(c.Certificate), []byte(c.Certificate))
		if err != nil {
			return config, fmt.Errorf("a client certificate and its key must be in PEM, without a password: %w", err)
		}
		config.Certificate = &pair
	}
	return config, nil
}

// isRemote is false if there is no telling, which connect will then explain.
func (a *app) isRemote() bool {
	d, err := a.destination()
	return err == nil && d.remote()
}

// stayLocal is for a command about this machine's server. It goes there in spite of
// the current context, which it returns if that is another, but not in spite of a
// server that is named for this command.
func (a *app) stayLocal() (passedOver string) {
	if a.serverFromEnv() || a.namedContext() != "" {
		return ""
	}
	f, _ := contexts.Load() // a local command has no need of the file
	passedOver, a.context = f.Current[homeKey()], contexts.Local
	return passedOver
}

// noteElsewhere tells someone whose commands go to a cluster that this one does not.
func (a *app) noteElsewhere(what string) {
	if d, err := a.destination(); err == nil && d.remote() {
		a.console.say("%s; other commands go to %s unless they have --context %s", what, d, contexts.Local)
	}
}

// needLinux fails on a system where berth is only a client.
func (a *app) needLinux(what string) error {
	if a.Machine != nil {
		return nil
	}
	return fmt.Errorf("%s needs Linux; on %s, berth is a client for a cluster elsewhere, and `berth login ADDRESS` connects it to one", what, runtime.GOOS)
}
