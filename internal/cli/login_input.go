package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/term"
)

// maxCredential bounds what is read as a token, a key or certificates.
const maxCredential = 1 << 20

func (a *app) readLogin(ctx context.Context, f loginFlags) (token, certificate string, err error) {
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
		token, err = a.promptSecret(ctx, "Token: ")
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

// promptSecret reads a line unseen, and leaves the terminal as it was even after a Ctrl-C.
func (a *app) promptSecret(ctx context.Context, prompt string) (string, error) {
	fd := int(a.terminal().Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	fmt.Fprint(a.Stderr, prompt)
	defer fmt.Fprintln(a.Stderr)
	var line []byte
	read := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(fd)
		read <- err
	}()
	select {
	case err := <-read:
		return strings.TrimSpace(string(line)), err
	case <-ctx.Done():
		return "", cmp.Or[error](term.Restore(fd, state), exitError(128+int(syscall.SIGINT)))
	}
}
