package model

// A Credential opens a registry. An empty Registry means that of the image the
// credential came with.
type Credential struct {
	Registry      string `json:"registry,omitempty"`
	Username      string `json:"username,omitempty"`
	Password      Secret `json:"password,omitempty"`
	IdentityToken Secret `json:"identityToken,omitempty"`
	RegistryToken Secret `json:"registryToken,omitempty"`
}

// A Secret is text that prints as redacted. Only a conversion to string, or
// JSON encoding, gives its value.
type Secret string

const redacted = "[redacted]"

func (Secret) String() string { return redacted }

// GoString hides the value from the %#v verb.
func (Secret) GoString() string { return redacted }
