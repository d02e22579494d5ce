package e2e

import (
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSecretsReachNoLogStatusDatabaseOrCommandLine(t *testing.T) {
	t.Parallel()
	b, r := newBerth(t), newRegistry(t)
	ref, _ := r.push("app:1", imageWith(t))
	value, wrong := "value-"+b.instance(), "wrong-"+b.instance()
	secrets := []string{value, wrong, registryPassword, basicAuth(wrong), basicAuth(registryPassword), base64.StdEncoding.EncodeToString([]byte(value))}
	wantClean := func(where, text string) {
		t.Helper()
		for _, secret := range secrets {
			if strings.Contains(text, secret) {
				t.Errorf("%s has the secret %q", where, secret)
			}
		}
	}
	// A running container's own configuration has to hold its environment.
	wantCleanFiles := func(except string) {
		t.Helper()
		check(t, filepath.WalkDir(b.home, func(path string, entry fs.DirEntry, _ error) error {
			if entry.Type().IsRegular() && entry.Name() != except {
				data, _ := os.ReadFile(path)
				wantClean(path, string(data))
			}
			return nil
		}))
	}
	b.env = append(b.env, "TOKEN="+value)
	secret := func(id string, cmd any) op { return task(id, cmd).in("g").with("env", fields{"KEY": value}) }
	run := b.start("run", "-e", "TOKEN", b.file(
		secret("runs", `[ "$KEY" = "$TOKEN" ] && `+gate).with("image", ref).with("authentication", authentication(registryPassword)),
		secret("refused", "true").with("image", ref).with("authentication", authentication(wrong)),
		secret("absent", "true").with("image", ref+"-absent").with("authentication", authentication(registryPassword)),
		secret("unrunnable", []string{"/etc/passwd"})))
	eventually(t, "the job is accepted", func() bool { return len(b.jobs()) > 0 })
	id := b.latest().ID
	running := b.awaitRunning(id, 0)
	for _, secret := range secrets {
		equal(t, "command lines with "+secret, findProcesses(secret, "cmdline"), map[int]string{})
	}
	wantCleanFiles("config.json")
	b.release(running)
	o := run.wait().exits(2)
	equal(t, "ops", b.job(id).states(), "runs=succeeded refused=failed absent=failed unrunnable=failed")
	wantClean("the output of run", o.stdout+o.stderr)

	b.login(r, wrong)
	wantClean("the error of image pull", b.do("image", "pull", ref).exits(1).stderr)
	wantClean("the error of run", b.do("run", "--image", ref).exits(2).stderr)
	for _, args := range [][]string{{"get", id}, {"get", id, "-o", "json"}, {"result", id}, {"logs", id}, {"ls", "-o", "json"}} {
		o := b.do(append([]string{"job"}, args...)...).exits(0)
		wantClean("job "+args[0], o.stdout+o.stderr)
	}
	b.settle()
	wantCleanFiles("")
}
