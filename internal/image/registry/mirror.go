package registry

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/berth/berth/internal/image/oci"
)

// A Mirror serves a registry's images without credentials.
type Mirror struct {
	// Registry is as in oci.Reference.
	Registry string
	host     string
	// prefix goes before the names of repositories.
	prefix string
	plain  bool
}

// ParseMirrors reads settings that are "REGISTRY=URL", or a URL for Docker Hub.
func ParseMirrors(settings []string) ([]Mirror, error) {
	mirrors := make([]Mirror, len(settings))
	for i, setting := range settings {
		var err error
		if mirrors[i], err = parseMirror(setting); err != nil {
			// By number, since the text may hold a password.
			return nil, fmt.Errorf("registry mirror %d: %w", i+1, err)
		}
	}
	return mirrors, nil
}

func parseMirror(setting string) (Mirror, error) {
	registry, address, named := strings.Cut(setting, "=")
	if !named {
		registry, address = oci.DockerHub, setting
	}
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" || u.RawQuery != "" {
		return Mirror{}, errors.New("write it like https://mirror.example.com or registry.example.com=https://mirror.example.com")
	}
	if u.User != nil {
		return Mirror{}, errors.New("a mirror is used without credentials; take them out of its URL")
	}
	m := Mirror{Registry: oci.CanonicalRegistry(registry), host: strings.ToLower(u.Host), plain: u.Scheme == "http"}
	if ref, err := oci.ParseReference(m.Registry + "/app"); err != nil || ref.Registry != m.Registry {
		return Mirror{}, errors.New(`before "=" must stand a registry's host, as in the names of its images`)
	}
	m.prefix = strings.Trim(strings.TrimPrefix(u.Path+"/", "/v2/"), "/")
	return m, nil
}

// Mirrored returns ref's repository at a mirror. It makes no request.
func (c *Client) Mirrored(m Mirror, ref oci.Reference) *Repository {
	return c.repository(repositoryKey{registry: m.host, path: path.Join(m.prefix, ref.Repository), mirror: true, plain: m.plain})
}
