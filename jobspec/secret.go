package jobspec

import (
	"errors"
	"strconv"
	"strings"
)

// A SecretUse gives an op values of one of its namespace's secrets. With neither
// Env nor Path, each key is a variable of its own name.
type SecretUse struct {
	// Secret is a name or an id. An empty Key stands for all of its keys.
	Secret, Key string
	Env         string
	// Path is a file's, or with a final slash a directory's.
	Path string
	// Mode is a file's permissions. Zero means 0400.
	Mode uint32
	// Optional lets the op run without, if the secret or the key is missing.
	Optional bool
}

// ParseSecretUse reads "[VARIABLE=|/PATH=]SECRET[/KEY][:OPTION,...]", where an option
// is "optional" or a file's mode in octal. Its errors repeat nothing of s, which may
// be a value that was put there by mistake.
func ParseSecretUse(s string) (SecretUse, error) {
	var use SecretUse
	if i := strings.LastIndexByte(s, '='); i >= 0 {
		if strings.HasPrefix(s, "/") {
			use.Path = s[:i]
		} else if use.Env = s[:i]; use.Env == "" || strings.ContainsAny(use.Env, "/=") {
			return use, errors.New(`what comes before "=" must be the name of a variable or an absolute path`)
		}
		s = s[i+1:]
	}
	source, options, hasOptions := strings.Cut(s, ":")
	var hasKey bool
	if use.Secret, use.Key, hasKey = strings.Cut(source, "/"); use.Secret == "" || hasKey && use.Key == "" {
		return use, errors.New("write SECRET, VARIABLE=SECRET/KEY or /PATH=SECRET/KEY")
	}
	if !hasOptions {
		return use, nil
	}
	for option := range strings.SplitSeq(options, ",") {
		switch mode, err := strconv.ParseUint(option, 8, 9); {
		case option == "optional":
			use.Optional = true
		case err != nil || mode == 0:
			return use, errors.New(`what follows ":" must be optional, a mode such as 0440, or both with a comma between`)
		case use.Path == "":
			return use, errors.New("only a file has a mode; write /PATH=SECRET/KEY:MODE")
		default:
			use.Mode = uint32(mode)
		}
	}
	return use, nil
}
