package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	it "github.com/berth/berth/internal/image/imagetest"
)

type secretInfo struct {
	ID, Name, Kind string
	Keys, Jobs     []string
}

// storeSecret makes a secret of one key, and returns its value.
func (b *berth) storeSecret(name string) string {
	b.t.Helper()
	value := rand.Text() + "0" // 27 bytes, which base64 does not pad
	b.feed([]byte(value+"\n"), "secret", "create", name).exits(0)
	return value
}

// wantUnwritten looks for a value in the installation's files and in all command lines.
func (b *berth) wantUnwritten(value string) {
	b.t.Helper()
	equal(b.t, "command lines with the value", findProcesses(value, "cmdline"), map[int]string{})
	files := 0
	check(b.t, filepath.WalkDir(b.home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files++
			data, _ := os.ReadFile(path)
			if bytes.Contains(data, []byte(value)) || bytes.Contains(data, []byte(base64.StdEncoding.EncodeToString([]byte(value)))) {
				b.t.Errorf("%s has the value", path)
			}
		}
		return nil
	}))
	if files == 0 {
		b.t.Errorf("found no file in %s to search", b.home)
	}
}

func checksum(value string) string { return fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(value))) }

// readSecret proves that a task has a value, without logging it.
const readSecret = `printf %s "$TOKEN" | sha256sum; sha256sum </run/secrets/token`

var tokenFlags = []string{"--secret", "TOKEN=token", "--secret", "/run/secrets/token=token"}

func (b *berth) testSecrets() {
	t, value := b.t, b.storeSecret("token")
	twice := strings.Repeat(checksum(value), 2)
	img := imageWith(t, it.Layer{it.File("etc/passwd", "miller:x:1500:1600::/:/bin/sh\n")})
	img.Config.User = "miller"
	b.importImage("miller", img)
	miller := func(flag string, command ...string) outcome {
		return b.do(append(append([]string{"run", "--image", "miller", flag}, tokenFlags...), command...)...)
	}
	miller("--secret=/keys/=token:0440", "sh", "-c", readSecret+"; stat -c '%u:%g %a' /run/secrets/token /keys/value; stat -fc %T /keys/value; ! chmod 600 /keys/value").
		exits(0).prints(twice + "1500:1600 400\n1500:1600 440\ntmpfs\n")
	miller("--no-init", "sh", "-c", readSecret+"; echo $$; ls /proc/self/fd | wc -l").exits(0).prints(twice + "1\n4\n")
	miller("--no-init", "nosuch").exits(127).says(`cannot run "nosuch"`)

	// The first run fails once it is released, and the second finds that it is the second.
	script := readSecret + "; if [ -e /tmp/released ]; then touch /tmp/restarted; exit; fi; " + gate + "; exit 1"
	id := b.must(append([]string{"run", "-d", b.file(task("again", script).with("restart_policy", "on-failure"))}, tokenFlags...)...)
	running := b.awaitRunning(id, 0)
	b.wantUnwritten(value)
	root, err := os.OpenRoot(running.path("/tmp"))
	check(t, err)
	b.killServer()
	b.release(running)
	eventually(t, "the op has been restarted with no server", func() bool {
		_, err := root.Stat("restarted")
		return err == nil
	})
	check(t, root.Close())
	b.do("job", "wait", id).exits(0)
	b.do("job", "logs", id).exits(0).prints(twice + twice)
	for _, args := range [][]string{{"job", "get", id}, {"job", "get", id, "-o", "json"}, {"job", "result", id}, {"job", "definition", id}, {"secret", "get", "token", "-o", "json"}} {
		if o := b.do(args...).exits(0); strings.Contains(o.stdout+o.stderr, value) {
			t.Errorf("berth %s shows the value", strings.Join(args, " "))
		}
	}
	b.settle()
	b.wantUnwritten(value)
}

func TestSecretsReachTasksAndNoDisk(t *testing.T) {
	user := newUser(t)
	for name, s := range map[string]setup{"runc": {}, "crun": {runtime: "crun"}, "rootless": {user: user}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newBerthWith(t, s).testSecrets()
		})
	}
}

func TestSecretsComeFromFilesTheEnvironmentAndStdin(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	const binary, pem = "\x00\xff\r\n", "first\r\nsecond\r\n"
	b.env = append(b.env, "FROM_SHELL=shell")
	id := b.feed([]byte("piped\r\n"), "secret", "create", "app", "--from-env", "FROM_SHELL", "--from-file", "PIPED=-",
		"--env-file", b.write("app.env", "\ufeff# settings\r\nexport PLAIN = a$b#c # why\r\nQUOTED=\"two\r\nlines\"\r\n")).exits(0).stdout
	equal(t, "the secret", read[secretInfo](b, "secret", "get", id[:6]),
		secretInfo{strings.TrimSpace(id), "app", "opaque", []string{"FROM_SHELL", "PIPED", "PLAIN", "QUOTED"}, []string{}})
	b.sh(`echo "$FROM_SHELL|$PIPED|$PLAIN|$QUOTED"`, "--secret", "app", "-e", "PLAIN=loses").exits(0).prints("shell|piped|a$b#c|two\nlines\n")

	b.must("secret", "create", "files", "--from-file", b.write("key.bin", binary), "--from-file", "cert="+b.write("cert.pem", pem))
	b.sh("cat /keys/key.bin /keys/cert", "--secret", "/keys/=files").exits(0).prints(binary + pem)
	b.sh("true", "--secret", "files").exits(125).says("key.bin", "cannot be a variable", "/PATH=files/key.bin")
	b.sh("true", "--secret", "/bin=files/cert").exits(2).says("/bin", "is a directory")
	b.do("secret", "ls").exits(0).shows("app", "files", "cert, key.bin")

	b.feed([]byte("x"), "secret", "create", "app").exits(1).says("already", "--replace")
	b.feed([]byte("new"), "secret", "create", "app", "--replace").exits(0).prints(id)
	b.sh("echo $A$PLAIN", "--secret", "A=app").exits(0).prints("new\n")
	b.feed([]byte("\n"), "secret", "create", "empty").exits(1).says("stdin is empty")
	b.do("secret", "create", "endless", "--from-file", "/dev/zero").exits(1).says("larger than the 1 MiB")
	for _, args := range [][]string{
		{"secret", "create", "a", "Hunter2"}, {"secret", "create", "A=Hunter2"}, {"secret", "create", "a", "--from-env", "A=Hunter2"},
		{"secret", "create", "a", "--env-file", b.write("bad.env", "A=\"Hunter2")}, shell("true", "--secret", "A=Hunter2"),
	} {
		if o := b.do(args...); o.code == 0 || strings.Contains(o.stderr, "Hunter2") {
			t.Errorf("a misplaced value must be refused and not repeated: %s", o)
		}
	}
}

func TestSecretsGoToTheOpsThatNameThemAndStayWhileNeeded(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.feed([]byte("A=1\nB=2\n"), "secret", "create", "pair", "--env-file", "-").exits(0)
	b.sh("true", "--secret", "absent").exits(125).says(`no secret "absent"`, "berth secret create absent")
	b.sh("true", "--secret", "pair/C").exits(125).says(`no key "C"`, "A, B")
	b.sh("true", "--secret", "X=pair").exits(125).says("several keys", "X=pair/A")
	equal(t, "jobs after refusals", len(b.jobs()), 0)

	const show = `echo "$A,$B,$C"; `
	id := b.must("run", "-d", b.fileWith(
		meta(fields{"secrets": []string{"pair/A", "C=absent:optional"}, "ops": fields{"second": fields{"secrets": []string{"pair/B"}}}}),
		task("first", show+gate), task("second", show)))
	running := b.awaitRunning(id, 0)
	b.do("job", "get", id).exits(0).shows("pair/A as A", "pair/B as B")
	b.killServer()
	equal(t, "users", read[secretInfo](b, "secret", "get", "pair").Jobs, []string{id})
	b.do("secret", "rm", "pair").exits(1).says("used by job " + id)
	b.feed([]byte("A=3\n"), "secret", "create", "pair", "--replace", "--env-file", "-").exits(1).says("used by job "+id, "A, B")
	b.release(running)
	b.do("job", "wait", id).exits(0)
	b.do("job", "logs", id, "first").prints("1,,\n")
	b.do("job", "logs", id, "second").prints("1,2,\n")
	b.must("secret", "rm", "pair")
	b.do("secret", "get", "pair").exits(1).says(`no secret "pair"`)
}

func TestSecretsOfALaterDefinitionAreThoseOfTheFlags(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	value := b.storeSecret("token")
	b.storeSecret("other")
	stub := b.fileWith(fields{"logistics": fields{"send": fields{"type": "api-listen", "args": fields{}}}}, task("stub", "true"))
	b.do("run", "-d", stub, "--secret", "absent").exits(125).says(`no secret "absent"`)
	id := b.must("run", "-d", stub, "--secret", "TOKEN=token")
	b.do("secret", "rm", "token").exits(1).says(id)
	wanting := func(use string) string {
		return b.fileWith(meta(fields{"secrets": []string{use}}), task("real", readSecret))
	}
	b.do("job", "supply", id, wanting("other")).exits(1).says("--secret other")
	b.must("job", "supply", id, wanting("/run/secrets/token=token"))
	b.do("job", "wait", id).exits(0)
	b.do("job", "logs", id).prints(strings.Repeat(checksum(value), 2))
}

func TestSecretsOpenARegistry(t *testing.T) {
	t.Parallel()
	b, r := newBerth(t), newRegistry(t)
	ref, _ := r.push("app:1", imageWith(t))
	host, _, _ := strings.Cut(ref, "/")
	b.feed([]byte(registryPassword+"\n"), "secret", "create", "typed", "--registry", host, "--username", registryUser).exits(0)
	config := fmt.Sprintf(`{"auths": {"https://%s/v1/": {"auth": %q}, "elsewhere.test": {}}, "credsStore": "desktop"}`, host, basicAuth(registryPassword))
	b.must("secret", "create", "copied", "--docker-config", b.write("config.json", config))
	for _, name := range []string{"typed", "copied"} {
		b.do("run", "--image", ref, "--secret", name, "--", "sh", "-c", "! env | grep -i docker").exits(0)
	}
	b.do("run", "--image", ref, "--", "true").exits(2).says("401", "registry secret")
	b.wantUnwritten(registryPassword)
	b.wantUnwritten(basicAuth(registryPassword))
}

func TestSecretsDisksAndPortsOnAnAgent(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	a := c.join("one", "--disk", "1G")
	value, port := c.storeSecret("token"), nextHostPort()
	script := readSecret + "; " + answering("A") + " & " + gate + "; " + fillDisk
	id := c.detach(script, append([]string{"--disk", "32M", "--publish", port + ":80"}, tokenFlags...)...)
	running := c.awaitRunning(id, 0)
	address := c.published(id)
	equal(t, "address", address, a.machine.Address.String()+":"+port)
	awaitAnswer(t, address, "A")
	c.do("node", "ls").exits(0).shows("32 MiB/1 GiB")
	a.wantUnwritten(value)
	c.wantUnwritten(value)

	a.kill()
	a.run()
	awaitAnswer(t, address, "A")
	c.release(running)
	c.do("job", "wait", id).exits(1).says("disk limit of 32 MiB")
	c.do("job", "logs", id).exits(0).prints(strings.Repeat(checksum(value), 2))
	if strings.Contains(a.process.stderr.String(), value) {
		t.Error("the agent logged the value")
	}
}

func TestSecretsStaySealedInABackupAndComeBack(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	value := b.storeSecret("token")
	b.sh("true", tokenFlags...).exits(0)
	file := filepath.Join(b.dir, "backup")
	b.must("server", "backup", "--with-key", file)
	packed, err := os.ReadFile(file)
	check(t, err)
	decoder, err := zstd.NewReader(nil)
	check(t, err)
	defer decoder.Close()
	archive, err := decoder.DecodeAll(packed, nil)
	check(t, err)
	contains(t, "the backup", string(archive), `"secrets"`)
	check(t, os.WriteFile(filepath.Join(b.home, "unpacked"), archive, 0o600))
	b.wantUnwritten(value)

	blank := newBerthWith(t, setup{cold: true})
	blank.must("server", "restore", file)
	blank.sh(readSecret, tokenFlags...).exits(0).prints(strings.Repeat(checksum(value), 2))
}
