package model

import "time"

// A SecretSet is what users call a secret: named values of a namespace that only
// tasks can read. This record has no value in it.
type SecretSet struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	// Name is unique in the namespace.
	Name string     `json:"name"`
	Kind SecretKind `json:"kind"`
	// Keys are in order.
	Keys      []string          `json:"keys"`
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
	Values SecretValues
}

// A SecretUse gives a task values of a secret. As a user writes it, it may stand for
// several keys. Admission leaves uses that have an ID and one Key each, and that with
// neither Env nor Path are credentials for pulling the task's image.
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
