package model

import (
	"fmt"
	"strings"
)

const maxVolumeName = 128

func alphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

// CheckVolumeName fails with ErrInvalid unless a volume can have the name, which
// is then also a plain file name.
func CheckVolumeName(name string) error {
	foreign := func(r rune) bool { return !alphanumeric(r) && !strings.ContainsRune("_.-", r) }
	if name != "" && len(name) <= maxVolumeName && alphanumeric(rune(name[0])) && !strings.ContainsFunc(name, foreign) {
		return nil
	}
	return Refuse(ErrInvalid, fmt.Errorf("%.200q cannot name a volume: use up to %d letters, digits, _ . and -, and begin with a letter or a digit",
		name, maxVolumeName))
}
