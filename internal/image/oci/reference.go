package oci

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// DockerHub is the registry of names that state none.
const DockerHub = "docker.io"

const (
	lowerAlnum = "abcdefghijklmnopqrstuvwxyz0123456789"
	tagChars   = lowerAlnum + "ABCDEFGHIJKLMNOPQRSTUVWXYZ_.-"
)

// A Reference names an image by either Tag or Digest.
type Reference struct {
	Registry, Repository, Tag string
	Digest                    v1.Hash
}

// ParseReference reads [HOST[:PORT]/]PATH[:TAG][@DIGEST]. A digest overrides a tag.
func ParseReference(s string) (Reference, error) {
	// These errors do not quote s, which may be a URL with a password in it.
	switch {
	case s == "":
		return Reference{}, errors.New("the image name is empty")
	case len(s) > 1024:
		return Reference{}, errors.New("the image name is too long")
	case strings.Contains(s, "://"):
		return Reference{}, errors.New("an image name is not a URL; write it like registry.example.com/team/app:1.0")
	}
	var r Reference
	name, digest, pinned := strings.Cut(s, "@")
	if pinned {
		var err error
		if r.Digest, err = v1.NewHash(digest); err != nil {
			return Reference{}, errors.New(`in an image name, "@" must be followed by a digest: "sha256:" and 64 hexadecimal digits`)
		}
	}
	if err := r.parseName(name); err != nil {
		return Reference{}, fmt.Errorf("image name %q: %w", s, err)
	}
	if pinned {
		r.Tag = ""
	}
	return r, nil
}

func (r *Reference) parseName(name string) error {
	r.Registry, r.Tag = DockerHub, "latest"
	if host, rest, ok := strings.Cut(name, "/"); ok && isHost(host) {
		if u, err := url.Parse("//" + host); err != nil || u.Host != host || strings.Trim(u.Hostname(), ".") == "" ||
			strings.HasSuffix(host, ":") || !only(host, tagChars+":[]") {
			return fmt.Errorf("%q is not a host with an optional port", host)
		}
		r.Registry, name = CanonicalRegistry(host), rest
	}
	name, tag, tagged := strings.Cut(name, ":")
	if tagged {
		if tag == "" || len(tag) > 128 || tag[0] == '.' || tag[0] == '-' || !only(tag, tagChars) {
			return errors.New(`a tag is 1 to 128 letters, digits, "_", "." and "-", and does not start with "." or "-"`)
		}
		r.Tag = tag
	}
	if name != strings.ToLower(name) {
		return errors.New("the repository must be in lower case")
	}
	if len(name) > 255 {
		return errors.New("the repository is longer than 255 characters")
	}
	for part := range strings.SplitSeq(name, "/") {
		if !validPathPart(part) {
			return errors.New(`each part of the repository is letters and digits, which ".", "_" or "-" may separate`)
		}
	}
	if r.Registry == DockerHub && !strings.Contains(name, "/") {
		name = "library/" + name
	}
	r.Repository = name
	return nil
}

func only(s, chars string) bool { return strings.Trim(s, chars) == "" }

func isHost(s string) bool { return s == "localhost" || strings.ContainsAny(s, ".:") }

func validPathPart(s string) bool {
	if s == "" || !only(s[:1]+s[len(s)-1:], lowerAlnum) {
		return false
	}
	for sep := range strings.FieldsFuncSeq(s, func(r rune) bool { return strings.ContainsRune(lowerAlnum, r) }) {
		if sep != "." && sep != "_" && sep != "__" && !only(sep, "-") {
			return false
		}
	}
	return true
}

// CanonicalRegistry reduces a host, or a URL as in Docker's configuration, to
// the form that Reference.Registry has.
func CanonicalRegistry(s string) string {
	s = strings.ToLower(strings.TrimSpace(s))
	if _, rest, ok := strings.Cut(s, "://"); ok {
		s = rest
	}
	s, _, _ = strings.Cut(s, "/")
	switch s {
	case "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com":
		return DockerHub
	}
	return s
}

// String returns the shortest spelling that has a tag or a digest. Two
// references are equal if and only if their strings are.
func (r Reference) String() string {
	name := r.Registry + "/" + r.Repository
	if first, rest, _ := strings.Cut(r.Repository, "/"); r.Registry == DockerHub && !isHost(first) {
		name = r.Repository
		if first == "library" && !strings.Contains(rest, "/") {
			name = rest
		}
	}
	if r.Tag == "" {
		return name + "@" + r.Digest.String()
	}
	return name + ":" + r.Tag
}
