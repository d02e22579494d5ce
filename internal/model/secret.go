package model

import (
	"strings"
	"time"
)

// Bounds on secrets and their use.
const (
	// MaxSecretSize bounds the bytes of a secret's keys and values together.
	MaxSecretSize = 1 << 20
	MaxSecretKeys = 256
	// MaxTaskSecrets bounds the variables and files that one task gets from secrets,
	// and MaxPlanSecrets those of all tasks of a plan.
	MaxTaskSecrets = 512
	MaxPlanSecrets = 50_000
)

// SecretKeyRule is IsSecretKey in words.
const SecretKeyRule = "a key is up to 253 letters, digits, _ . and -"

// IsSecretKey reports whether a secret can have the key, which is then also a plain file name.
func IsSecretKey(key string) bool {
	return key != "" && key != "." && key != ".." && len(key) <= maxLabelText &&
		!strings.ContainsFunc(key, func(r rune) bool { return !alphanumeric(r) && !strings.ContainsRune("_.-", r) })
}

// A SecretSet is what users call a secret: named values of a namespace that only
// tasks can read. This record has no value in it.
type SecretSet struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	// Name is unique in the namespace.
	Name string     `json:"name"`
	Kind SecretKind `json:"kind"`
	// Keys are in order.
	Keys []string `json:"keys"`
	// FileOnly are the keys whose values no variable can hold.
	FileOnly  []string          `json:"fileOnly,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	CreatedAt time.Time         `json:"createdAt"`
	// ReplacedAt is when its values were last replaced, if ever.
	ReplacedAt time.Time `json:"replacedAt,omitzero"`
}

// SecretKind says what a secret's values mean to Berth.
type SecretKind string

const (
	// SecretOpaque means nothing to it.
	SecretOpaque SecretKind = "opaque"
	// SecretRegistry has one key, RegistryKey, which holds Docker's config.json.
	SecretRegistry SecretKind = "registry"

	// RegistryKey is the key of a SecretRegistry.
	RegistryKey = ".dockerconfigjson"
)

// SecretValues are a secret's bytes, by key. They print as redacted.
type SecretValues map[string][]byte

func (SecretValues) String() string { return redacted }

// GoString hides the values from the %#v verb.
func (SecretValues) GoString() string { return redacted }

// A FilledSecret is a secret on its way into the store. The State never keeps Values.
type FilledSecret struct {
	SecretSet
	Values SecretValues `json:"-"`
}

// A SecretUse gives a task values of a secret. As a user writes it, it may stand for
// several keys. Admission leaves uses that have an ID and one Key each, and that with
// neither Env nor Path are credentials for pulling the plan's images.
type SecretUse struct {
	// Secret is a name or an id.
	Secret string `json:"secret"`
	ID     string `json:"id,omitempty"`
	Key    string `json:"key,omitempty"`
	// Env names a variable. Path is a file's, or with a final slash a directory's.
	Env  string `json:"env,omitempty"`
	Path string `json:"path,omitempty"`
	// Mode is a file's permissions, and zero means 0400.
	Mode uint32 `json:"mode,omitempty"`
	// Optional drops the use if its secret or its key is missing at admission.
	Optional bool `json:"optional,omitempty"`
}

// ForRegistry reports whether an admitted use is a credential for pulling images.
func (u SecretUse) ForRegistry() bool { return u.Env == "" && u.Path == "" }
