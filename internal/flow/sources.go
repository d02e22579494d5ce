package flow

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// The rules for the names in a resource hold when a job is submitted, and when a
// node fetches it. Their errors repeat no address, which may hold a password.

const maxFileName, maxFilePath = 255, 2048

var (
	// The oldest models have no owner.
	hubRepo = regexp.MustCompile(`^(?:(datasets|spaces)/)??((?:\w[\w.-]*/)?\w[\w.-]*)$`)
	// ollamaName is [[[scheme://]host/]namespace/]model[:tag], with the characters that Ollama allows.
	ollamaName = regexp.MustCompile(`^(?:(?:(?:(https?)://)?(\w[\w.:-]*)/)?(\w[\w-]*)/)?(\w[\w.-]*)(?::(\w[\w.-]*))?$`)
	bucketName = regexp.MustCompile(`^\w[\w.-]*$`)
)

// ParseHubRepo splits a Hugging Face repository into its kind, such as "models", and its name.
func ParseHubRepo(repo string) (kind, name string, err error) {
	m := hubRepo.FindStringSubmatch(repo)
	if m == nil {
		return "", "", errors.New("must be owner/name or datasets/owner/name")
	}
	return cmp.Or(m[1], "models"), m[2], nil
}

// CheckRevision refuses what Git would not take for the name of a commit.
func CheckRevision(revision string) error {
	if strings.Contains(revision, "..") {
		return errors.New("must be a branch, a tag or a commit")
	}
	return nil
}

// An OllamaModel is a model's name with its defaults filled in, but for Host.
type OllamaModel struct{ Scheme, Host, Name, Tag string }

// ParseOllamaModel reads a name as `ollama pull` does.
func ParseOllamaModel(name string) (OllamaModel, error) {
	m := ollamaName.FindStringSubmatch(name)
	if m == nil {
		return OllamaModel{}, errors.New("must be name:tag, such as llama3.2:1b or hf.co/owner/name:Q4_K_M")
	}
	return OllamaModel{cmp.Or(m[1], "https"), m[2], cmp.Or(m[3], "library") + "/" + m[4], cmp.Or(m[5], "latest")}, nil
}

// ParseS3URL reads the address of a prefix or a store.
func ParseS3URL(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Host == "" || !slices.Contains([]string{"s3", "http", "https"}, u.Scheme):
		return nil, errors.New("must be s3://bucket/prefix or an https address")
	case u.Scheme == "s3" && CheckBucket(u.Host) != nil:
		return nil, errors.New("has a host that is not the name of a bucket; a store's own address starts with https://")
	case slices.Contains(strings.Split(u.Path, "/"), ".."):
		return nil, errors.New(`must not have ".." in its path`)
	}
	return u, nil
}

// CheckBucket passes the name of a bucket, or none.
func CheckBucket(name string) error {
	if name != "" && !bucketName.MatchString(name) {
		return errors.New("must be the name of a bucket, without a path")
	}
	return nil
}

// CheckRegion passes a region that can be part of a host name, or none.
func CheckRegion(name string) error {
	if name != "" && !onlyOf(name, "_-") {
		return errors.New("must be a name such as eu-west-1")
	}
	return nil
}

// LocalPath returns the place of a file in a resource's target, or an error if it has none.
func LocalPath(name string) (string, error) {
	elements := strings.Split(name, "/")
	clean := path.Clean(name)
	switch {
	case slices.Contains(elements, "..") || path.IsAbs(name):
		return "", fmt.Errorf("the file name %s would leave the target", quote(name))
	case clean == "." || hasNUL(name):
		return "", fmt.Errorf("%s cannot be the name of a file", quote(name))
	case len(name) > maxFilePath || slices.ContainsFunc(elements, func(e string) bool { return len(e) > maxFileName }):
		return "", fmt.Errorf("the file name %s is too long", quote(name))
	}
	return clean, nil
}
