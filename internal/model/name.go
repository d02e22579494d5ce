package model

import (
	"fmt"
	"strings"
)

const (
	maxName   = 63
	maxLabels = 64
	// maxLabelText bounds a label's key and its value.
	maxLabelText = 253

	lowerAlphanumerics = "abcdefghijklmnopqrstuvwxyz0123456789"
)

// CheckName explains, as an ErrInvalid, why name cannot be that of a node, a pool
// or the like. A name is a DNS label, so it is safe in a host name, a path or a log.
func CheckName(what, name string) error {
	if name == "" || len(name) > maxName || strings.Trim(name, lowerAlphanumerics+"-") != "" || strings.Trim(name, "-") != name {
		return Refuse(ErrInvalid, fmt.Errorf("the name of a %s is up to %d lower-case letters, digits and inner hyphens, not %.80q", what, maxName, name))
	}
	return nil
}

// CheckLabels explains, as an ErrInvalid, what is wrong with labels or a selector of them.
func CheckLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return Refuse(ErrInvalid, fmt.Errorf("there can be at most %d labels, not %d", maxLabels, len(labels)))
	}
	plain := func(text string) bool {
		return len(text) <= maxLabelText && !strings.ContainsFunc(text, func(r rune) bool {
			return !strings.ContainsRune(lowerAlphanumerics+"ABCDEFGHIJKLMNOPQRSTUVWXYZ-_./:", r)
		})
	}
	for key, value := range labels {
		if key == "" || strings.HasSuffix(key, "-") || !plain(key) || !plain(value) {
			return Refuse(ErrInvalid, fmt.Errorf("a label is KEY=VALUE, each up to %d letters, digits and -_./: and the key not ending in a hyphen, not %.80q",
				maxLabelText, key+"="+value))
		}
	}
	return nil
}
