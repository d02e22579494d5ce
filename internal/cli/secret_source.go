package cli

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth/berth/internal/cli/envfile"
)

const (
	// maxSecret is the server's bound, which stops a read that has no end.
	maxSecret = 1 << 20
	// soleKey is that of a value that comes with no name.
	soleKey = "value"
)

// A secretSource is the flags of `berth secret create` that say where values are.
type secretSource struct {
	*app
	files, variables, envFiles       []string
	registry, username, dockerConfig string
	raw, stdinRead                   bool
	values                           map[string][]byte
}

func (s *secretSource) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringArrayVar(&s.files, "from-file", nil, "take a key from a file, as `[KEY=]PATH`; - is stdin (default key: the file's name)")
	f.StringArrayVar(&s.variables, "from-env", nil, "take a key from your environment, as `[KEY=]VARIABLE`")
	f.StringArrayVar(&s.envFiles, "env-file", nil, "take keys from a `file` of NAME=VALUE lines; - is stdin")
	f.BoolVar(&s.raw, "raw", false, "keep the line end and byte order mark of a value that is one line of text")
	f.StringVar(&s.registry, "registry", "", "make a credential for this registry `host`, with the password from stdin")
	f.StringVar(&s.username, "username", "", "the `user` of --registry")
	f.StringVar(&s.dockerConfig, "docker-config", "", "make registry credentials from a `file` such as ~/.docker/config.json")
}

func (s *secretSource) read() (kind string, values map[string][]byte, err error) {
	if (s.registry == "") != (s.username == "") {
		return "", nil, errors.New("--registry and --username go together")
	}
	keyed := len(s.files)+len(s.variables)+len(s.envFiles) > 0
	if s.registry != "" || s.dockerConfig != "" {
		if keyed || s.registry != "" && s.dockerConfig != "" {
			return "", nil, errors.New("--registry and --docker-config each make a whole secret, and go with no other source")
		}
		config, err := s.readRegistries()
		return "registry", map[string][]byte{".dockerconfigjson": config}, err
	}
	if !keyed {
		s.files = []string{"-"}
	}
	s.values = map[string][]byte{}
	for _, source := range []struct {
		arguments []string
		add       func(string) error
	}{{s.envFiles, s.addEnvFile}, {s.variables, s.addVariable}, {s.files, s.addFile}} {
		for _, argument := range source.arguments {
			if err := source.add(argument); err != nil {
				return "", nil, err
			}
		}
	}
	return "", s.values, nil
}

func (s *secretSource) add(key string, value []byte) error {
	if _, taken := s.values[key]; taken {
		return fmt.Errorf("the key %.80q is given twice; name one otherwise, as in --from-file KEY=PATH", key)
	}
	if !utf8.ValidString(key) {
		return errors.New("a key must be text; name it, as in --from-file KEY=PATH")
	}
	s.values[key] = value
	return nil
}

func (s *secretSource) addEnvFile(path string) error {
	data, err := s.readFile(path)
	if err != nil {
		return err
	}
	variables, err := envfile.Parse(data, os.LookupEnv)
	if err == nil && len(variables) == 0 {
		err = errors.New("it has no NAME=VALUE line")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", displayName(path), err)
	}
	for name, value := range variables {
		if err := s.add(name, []byte(value)); err != nil {
			return err
		}
	}
	return nil
}

func (s *secretSource) addVariable(argument string) error {
	key, name, renamed := strings.Cut(argument, "=")
	if !renamed {
		name = key
	}
	value := os.Getenv(name)
	switch {
	case value == "" && renamed: // what follows "=" may be a value
		return fmt.Errorf(`--from-env %.80s: what follows "=" must be the name of an exported variable that is not empty`, key)
	case value == "": // and so may this, after a stray "$"
		return errors.New(`--from-env takes the name, with no "$", of an exported variable that is not empty`)
	}
	return s.add(key, []byte(value))
}

func (s *secretSource) addFile(argument string) error {
	key, path, named := strings.Cut(argument, "=")
	if !named || strings.Contains(key, "/") {
		if key, path = filepath.Base(argument), argument; path == "-" {
			key = soleKey
		}
	}
	value, err := s.readValue(path, key)
	if err != nil {
		return err
	}
	return s.add(key, value)
}

// readValue refuses an empty one, which is what a failed command leaves in a pipe.
func (s *secretSource) readValue(path, what string) (value []byte, err error) {
	if in, ok := s.Stdin.(*os.File); ok && path == "-" && term.IsTerminal(int(in.Fd())) {
		value, err = s.prompt(int(in.Fd()), what)
	} else {
		value, err = s.readFile(path)
	}
	if err != nil || s.raw {
		return value, err
	}
	if value = envfile.Value(value); len(value) == 0 {
		return nil, fmt.Errorf("%s is empty; add --raw if that is the value", displayName(path))
	}
	return value, nil
}

// prompt reads a line unseen, and gives the terminal its echo back after a Ctrl-C too.
func (a *app) prompt(terminal int, what string) ([]byte, error) {
	state, err := term.GetState(terminal)
	if err != nil {
		return nil, err
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt)
	defer signal.Stop(interrupted)
	fmt.Fprintf(a.Stderr, "%s (not shown): ", printable(what))
	defer fmt.Fprintln(a.Stderr)
	var line []byte
	read := make(chan error, 1)
	go func() { // it ends with the process if nothing is typed
		var err error
		line, err = term.ReadPassword(terminal)
		read <- err
	}()
	select {
	case err := <-read:
		return line, err
	case <-interrupted:
		return nil, errors.Join(errors.New("interrupted; nothing was stored"), term.Restore(terminal, state))
	}
}

func (s *secretSource) readFile(path string) ([]byte, error) {
	from := s.Stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	} else if s.stdinRead {
		return nil, errors.New("only one source can be stdin")
	}
	s.stdinRead = s.stdinRead || path == "-"
	data, err := io.ReadAll(io.LimitReader(from, maxSecret+1))
	if len(data) > maxSecret {
		return nil, fmt.Errorf("%s is larger than the %s that a secret can hold", displayName(path), formatBytes(maxSecret))
	}
	return data, err
}

// readRegistries returns a config.json with nothing in it but credentials.
func (s *secretSource) readRegistries() ([]byte, error) {
	var config struct {
		Auths map[string]map[string]string `json:"auths"`
	}
	if s.registry != "" {
		password, err := s.readValue("-", "password")
		auth := base64.StdEncoding.EncodeToString([]byte(s.username + ":" + string(password)))
		if config.Auths = map[string]map[string]string{s.registry: {"auth": auth}}; err != nil {
			return nil, err
		}
		return json.Marshal(config)
	}
	data, err := s.readFile(s.dockerConfig)
	if err != nil {
		return nil, err
	}
	if text, _ := envfile.Text(data); json.Unmarshal([]byte(text), &config) != nil {
		return nil, fmt.Errorf("%s is not a config.json of Docker's", displayName(s.dockerConfig))
	}
	maps.DeleteFunc(config.Auths, func(_ string, entry map[string]string) bool {
		return entry["auth"]+entry["password"]+entry["identitytoken"]+entry["registrytoken"] == ""
	})
	if len(config.Auths) == 0 {
		return nil, fmt.Errorf("%s holds no credentials, perhaps as a credential helper keeps them; use --registry and --username", displayName(s.dockerConfig))
	}
	return json.Marshal(config)
}
