package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// ServerConfig is the outcome of `berth server`'s flags and settings.
type ServerConfig struct {
	// Home exists, is locked for this server and has no symbolic links.
	Home string
	URL  string
	// Listen makes the socket. Commands take it as the sign that the server is ready.
	Listen func() (net.Listener, error)

	// The rest is as the flags' help says.
	Runtime                                 string
	LogLimit, MilliCPU, Memory, MinFreeDisk int64
	GPUs, CDIDirs                           []string
	IdleExit                                time.Duration

	GatewayAddress, Domain, TLSCert, TLSKey string
	PublicPort                              int
	NosanaAddress                           string
	NosanaCleartext, NosanaAnyMessage       bool
	NosanaOwnerKeys                         []string

	AllowOutbound, CAFiles, Mirrors []string
	HuggingFace, Ollama, S3         string
}

// settings are the server's flags, which the settings file can also give.
type settings struct {
	flags  *pflag.FlagSet
	config ServerConfig
}

func addSettings(to *pflag.FlagSet) *settings {
	s := &settings{flags: pflag.NewFlagSet("", pflag.ContinueOnError), config: ServerConfig{LogLimit: defaultLogLimit}}
	f, c := s.flags, &s.config
	f.StringVar(&c.Runtime, "runtime", "", "OCI runtime (default: crun if it works here, else runc)")
	f.Var((*sizeFlag)(&c.LogLimit), "log-limit", "disk space for each op's log")
	f.Var((*cpuFlag)(&c.MilliCPU), "cpu", "CPUs that jobs may book (default: all)")
	f.Var((*sizeFlag)(&c.Memory), "memory", "memory that jobs may book (default: all)")
	f.StringSliceVar(&c.GPUs, "gpus", nil, "the `cards` to offer, by index, UUID or CDI name, or none (default: all)")
	f.StringSliceVar(&c.CDIDirs, "cdi-dir", nil, "`directories` of CDI specs (default: /etc/cdi and /var/run/cdi)")
	f.Var((*sizeFlag)(&c.MinFreeDisk), "min-free-disk", "evict cached images and downloads to keep this much free (default: a tenth of the disk, at most 10G)")
	f.DurationVar(&c.IdleExit, "idle-exit", 0, "exit after this long with nothing to do (default: never, or 30m in the background with no listener)")

	f.StringVar(&c.GatewayAddress, "listen", "", "serve jobs' endpoints over TLS on this `address`, such as 127.0.0.1:8443")
	f.StringVar(&c.Domain, "domain", "localhost", "endpoints are host names below this `domain`")
	f.IntVar(&c.PublicPort, "public-port", 0, "the port in endpoints' URLs, if it is not that of --listen")
	f.StringVar(&c.TLSCert, "tls-cert", "", "certificate `file` for *.DOMAIN (default: one from Berth's own authority)")
	f.StringVar(&c.TLSKey, "tls-key", "", "key `file` of --tls-cert")
	f.StringVar(&c.NosanaAddress, "nosana-listen", "", "serve Nosana's node API on this `address`: in clear on loopback, else over TLS")
	f.BoolVar(&c.NosanaCleartext, "nosana-cleartext", false, "serve that API in clear beyond loopback too, where tokens can be overheard")
	f.StringSliceVar(&c.NosanaOwnerKeys, "nosana-owner-key", nil,
		"accept Nosana's signed header from this base58 `key`, over the message \"job=ID expires=UNIX_MS\". Until then a captured header can be replayed on that job")
	f.BoolVar(&c.NosanaAnyMessage, "nosana-any-message", false,
		"accept a --nosana-owner-key's header over any message, as Nosana's own clients sign. A captured header can be replayed, on any job, for as long as the key is listed")

	f.StringSliceVar(&c.AllowOutbound, "allow-outbound", nil, "private, link-local or own address `ranges` that jobs' resource and logistics URLs may lead to")
	f.StringSliceVar(&c.CAFiles, "ca-file", nil, "`files` of certificate authorities to trust for pulls and downloads, beside the system's")
	f.StringSliceVar(&c.Mirrors, "registry-mirror", nil, "try this `mirror` first: a URL for Docker Hub, or REGISTRY=URL")
	f.StringVar(&c.HuggingFace, "hf-endpoint", "", "`URL` of Hugging Face (default: $HF_ENDPOINT, else the public one)")
	f.StringVar(&c.Ollama, "ollama-endpoint", "", "`URL` of Ollama's registry (default: $OLLAMA_REGISTRY, else the public one)")
	f.StringVar(&c.S3, "s3-endpoint", "", "`URL` of the store for s3:// addresses (default: $AWS_ENDPOINT_URL_S3 or $AWS_ENDPOINT_URL, else AWS)")
	to.AddFlagSet(f)
	return s
}

// load reads the settings file for what the flags have not set.
func (s *settings) load(h home, background bool) (ServerConfig, error) {
	path := h.path(settingsFile)
	if err := s.read(path); err != nil {
		return ServerConfig{}, fmt.Errorf("%s: %w", path, err)
	}
	c := s.config
	c.Domain = strings.ToLower(strings.Trim(c.Domain, "."))
	c.HuggingFace = cmp.Or(c.HuggingFace, os.Getenv("HF_ENDPOINT"))
	c.Ollama = cmp.Or(c.Ollama, os.Getenv("OLLAMA_REGISTRY"))
	c.S3 = cmp.Or(c.S3, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	if background && !s.flags.Changed("idle-exit") && c.GatewayAddress == "" && c.NosanaAddress == "" {
		c.IdleExit = backgroundIdleExit
	}
	if err := c.check(); err != nil {
		return ServerConfig{}, err
	}
	return c, nil
}

func (c *ServerConfig) check() error {
	notOfDomain := func(r rune) bool { return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789-.", r) }
	switch {
	case c.LogLimit < minLogLimit:
		return errors.New("log-limit must be at least 1M")
	case c.IdleExit < 0:
		return errors.New("idle-exit must not be negative")
	case c.Domain == "" || strings.ContainsFunc(c.Domain, notOfDomain) || net.ParseIP(c.Domain) != nil:
		return fmt.Errorf("domain must be a host name such as jobs.example.org, with no scheme, port or star, not %q", c.Domain)
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("tls-cert and tls-key go together")
	case c.NosanaAnyMessage && len(c.NosanaOwnerKeys) == 0:
		return errors.New("nosana-any-message needs a nosana-owner-key, whose messages it is about")
	case c.PublicPort < 0 || c.PublicPort > math.MaxUint16:
		return fmt.Errorf("public-port must be a port, not %d", c.PublicPort)
	}
	return nil
}

func (s *settings) read(path string) error {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var values map[string]settingValue
	if err := yaml.Unmarshal(text, &values); err != nil {
		return fmt.Errorf("it must have lines such as \"runtime: runc\": %w", err)
	}
	for name, value := range values {
		switch flag := s.flags.Lookup(name); {
		case flag == nil:
			return fmt.Errorf("%q is not a setting; they are the flags in `berth server --help`", name)
		case !flag.Changed:
			for _, item := range value {
				// A server in the background has no working directory to speak of.
				if slices.Contains([]string{"tls-cert", "tls-key", "ca-file", "cdi-dir"}, name) && item != "" && !filepath.IsAbs(item) {
					item = filepath.Join(filepath.Dir(path), item)
				}
				if err := s.flags.Set(name, item); err != nil {
					return plainFlagError(err)
				}
			}
		}
	}
	return nil
}

// A settingValue is one value, or a list of them for a flag that may be repeated.
type settingValue []string

func (v *settingValue) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.SequenceNode {
		return node.Decode((*[]string)(v))
	}
	*v = make([]string, 1)
	return node.Decode(&(*v)[0])
}
