package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// maxCredential bounds what is read as a token, a key or certificates.
const maxCredential = 1 << 20

func (a *app) readLogin(f loginFlags) (token, certificate string, err error) {
	switch {
	case f.key != "" && f.cert == "":
		return "", "", errors.New("--key goes with --cert")
	case f.cert != "":
		var key string
		if certificate, err = readCredential("--cert", f.cert); err == nil && f.key != "" {
			key, err = readCredential("--key", f.key)
		}
		return "", certificate + "\n" + key, err
	case f.tokenFile != "" && f.tokenFile != "-":
		token, err = readCredential("--token-file", f.tokenFile)
	case a.terminal() != nil:
		var line []byte
		line, err = a.prompt(int(a.terminal().Fd()), "Token")
		token = strings.TrimSpace(string(line))
	default:
		token, err = readText(a.Stdin)
	}
	if err == nil && token == "" {
		err = errors.New("no token was given; the cluster's admin makes one with `berth token create --role editor`")
	}
	return token, "", err
}

func readCredential(flag, path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	defer f.Close()
	text, err := readText(f)
	if err == nil && text == "" {
		err = errors.New("it is empty")
	}
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", flag, path, err)
	}
	return text, nil
}

func readText(r io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxCredential+1))
	if len(text) > maxCredential {
		return "", fmt.Errorf("no credential has more than %s", formatBytes(maxCredential))
	}
	return strings.TrimSpace(strings.ReplaceAll(string(text), "\uFEFF", "")), err
}

// terminal returns stdin if a person can be asked there, and else nil.
func (a *app) terminal() *os.File {
	if f, ok := a.Stdin.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return f
	}
	return nil
}
