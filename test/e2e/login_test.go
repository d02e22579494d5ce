package e2e

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/test/testbed"
)

type contextInfo struct {
	Name, Namespace, Authority string
	Current                    bool
}

func (b *berth) currentContext() (current contextInfo) {
	b.t.Helper()
	for _, c := range read[[]contextInfo](b, "context", "ls") {
		if c.Current {
			current = c
		}
	}
	return current
}

func TestLaptopLogsInWithOnlyAnAddressAndAToken(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	laptop, token := o.newLaptop(), o.must("token", "create", "--role", "editor", "--namespace", "team")
	laptop.feed(nil, "login", o.address).exits(1).says("no token was given")
	laptop.feed([]byte("berth_x"+token[7:]+"x"), "login", o.address).exits(1)
	laptop.feed([]byte("berth_x"+token[6:]), "login", o.address).exits(1).says("not valid")
	laptop.feed([]byte(token), "login", o.lan.Host.String()+":9").exits(1).says("cannot reach", "--listen")
	equal(t, "the context after failed logins", laptop.currentContext().Name, "local")

	laptop.do("login", o.lan.Host.String(), "--token-file", laptop.write("token.txt", "\uFEFF"+token+"\r\n")).exits(0).prints("").says("editor in the namespace team")
	fingerprint := o.must("server", "ca", "--fingerprint")
	equal(t, "the context", laptop.currentContext(), contextInfo{Name: o.lan.Host.String(), Authority: fingerprint, Current: true})
	info, err := os.Stat(filepath.Join(laptop.dir, ".config", "berth", "contexts.json"))
	check(t, err)
	equal(t, "the file's mode", info.Mode().Perm(), 0o600)
	if listed := laptop.must("context", "ls") + laptop.must("context", "ls", "-o", "json"); strings.Contains(listed, token[25:40]) {
		t.Errorf("the token is in the list:\n%s", listed)
	}

	laptop.write("src/in.txt", "from the laptop")
	laptop.sh("mkdir /out; tr a-z A-Z </src/in.txt | tee /out/out.txt; exit 3", "--copy", "src:/src", "--keep", "/out", "--output", "fetched").exits(3).prints("FROM THE LAPTOP")
	fetched, err := os.ReadFile(filepath.Join(laptop.dir, "fetched", "out.txt"))
	check(t, err)
	equal(t, "the output", string(fetched), "FROM THE LAPTOP")
	equal(t, "the team's jobs", o.must("job", "ls", "-q", "--namespace", "team"), laptop.latest().ID)
	laptop.sh("true", "--mount", "src:/src").exits(125).says("--copy")

	// What is about a local server stays so.
	laptop.do("server", "stop").exits(0).says("leaves that of the context", "no server is running")
	laptop.do("server", "stop", "--context", o.lan.Host.String()).exits(1).says("only a server on this machine")
	laptop.do("server", "status").exits(1).says("add --context " + o.lan.Host.String())
	laptop.must("server", "status", "--context", o.lan.Host.String())
	equal(t, "the context of another home", laptop.withEnv("BERTH_HOME="+laptop.dir+"/other").currentContext().Name, "local")

	laptop.do("logout").exits(0)
	laptop.do("job", "ls").exits(1).says("logged out", "berth login")
	if text, _ := os.ReadFile(filepath.Join(laptop.dir, ".config", "berth", "contexts.json")); strings.Contains(string(text), token) {
		t.Error("the token is still in the file")
	}
	login, keyboard := laptop.converse("login")
	login.await("Token (not shown):")
	fmt.Fprintln(keyboard, token)
	login.wait().exits(0)
	equal(t, "jobs", len(laptop.jobs()), 1)
	o.must("token", "rm", token)
	laptop.do("job", "ls").exits(1).says("not valid", "berth login")
}

func TestContextsAndVariablesChooseTheCluster(t *testing.T) {
	t.Parallel()
	one, two := newOffice(t), newOffice(t)
	first, second := one.detach("true"), two.detach("true")
	laptop := one.loggedIn(one.address, "--context", "one")
	laptop.machine = nil // from where both are in reach
	token := two.must("token", "create", "--role", "admin")
	laptop.feed([]byte(token), "login", one.address, "--context", "two").exits(1).says("not of the cluster that the token is from")
	laptop.feed([]byte(token), "login", two.address, "--context", "local").exits(1).says("another name")
	laptop.feed([]byte(token), "login", two.address, "--context", "two").exits(0).says("platform admin")
	sees := func(b *berth, want string, flags ...string) {
		t.Helper()
		equal(t, "the jobs", b.must(append([]string{"job", "ls", "-q"}, flags...)...), want)
	}
	sees(laptop, second)
	sees(laptop, first, "--context", "one")
	sees(laptop.withEnv("BERTH_CONTEXT=one"), first)
	two.must("namespace", "create", "empty")
	laptop.must("context", "use", "two", "--namespace", "empty")
	sees(laptop, "")
	sees(laptop, second, "--namespace", "default")

	laptop.must("context", "use", "one")
	scripted := laptop.withEnv("BERTH_SERVER=https://"+two.address, "BERTH_TOKEN="+token)
	sees(scripted, second)
	sees(scripted, first, "--context", "one")
	sees(scripted.withEnv("BERTH_CA="+laptop.write("ca.pem", two.must("server", "ca"))), second)
	scripted.withEnv("BERTH_CA="+one.must("server", "ca", "--fingerprint")).do("job", "ls").exits(1).says("not from the pinned authority")
	scripted.withEnv("BERTH_TOKEN=").do("job", "ls").exits(1).says("BERTH_TOKEN is not set")
	scripted.do("server", "stop").exits(1).says("only a server on this machine")

	laptop.do("context", "use", "three").exits(1).says("only local, one, two")
	laptop.do("context", "rm", "one", "three").exits(1).prints("one\n").says("the server on this machine")
	equal(t, "the context", laptop.currentContext().Name, "local")
}

func TestLoginWithAClientCertificate(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	laptop := o.newLaptop()
	o.must("principal", "create", "ci")
	o.must("role", "grant", "ci", "editor")
	o.must("credential", "certificate", "ci", filepath.Join(laptop.dir, "ci.pem"))
	laptop.do("login", o.address, "--cert", laptop.write("junk.pem", "junk")).exits(1).says("in PEM")
	laptop.do("login", o.address, "--cert", "ci.pem").exits(0).says("logged in as ci")
	equal(t, "the authority", laptop.currentContext().Authority, o.must("server", "ca", "--fingerprint"))
	check(t, os.Remove(filepath.Join(laptop.dir, "ci.pem")))
	laptop.sh("echo hello").exits(0).prints("hello\n")
}

func TestLoginToAServerWithTheOperatorsCertificate(t *testing.T) {
	t.Parallel()
	const address, named = "127.0.0.1:21443", "localhost:21443"
	b := newBerthWith(t, setup{cold: true})
	certificate, key, err := testbed.SelfSigned(time.Now().Add(time.Hour), "localhost", "*.jobs.example.test")
	check(t, err)
	b.write("cert.pem", string(certificate))
	b.write("key.pem", string(key))
	b.configure(setup{settings: fmt.Sprintf("no-node: true\nlisten: %s\ndomain: jobs.example.test\ntls-cert: %s/cert.pem\ntls-key: %[2]s/key.pem", address, b.dir)})
	token := b.must("token", "create", "--role", "viewer")

	laptop := newCLI(t, setup{})
	block, _ := pem.Decode(certificate)
	fingerprint := fmt.Sprintf("sha256:%x", sha256.Sum256(block.Bytes))
	laptop.feed([]byte(token), "login", named).exits(1).says("is not trusted", fingerprint, "--ca")
	for answer, code := range map[string]int{"no": 1, "yes": 0} {
		login, keyboard := laptop.converse("login", named, "--token-file", laptop.write("token", token), "--context", answer)
		login.await("(yes/no)")
		fmt.Fprintln(keyboard, answer)
		login.wait().exits(code).says(fingerprint)
	}
	equal(t, "the context", laptop.currentContext(), contextInfo{Name: "yes", Authority: fingerprint, Current: true})
	laptop.must("job", "ls")
	laptop.feed([]byte(token), "login", named, "--ca", fingerprint).exits(0)
	laptop.feed([]byte(token), "login", named, "--ca", b.dir+"/cert.pem").exits(0)
	laptop.must("job", "ls")
	laptop.feed([]byte(token), "login", address, "--ca", b.dir+"/cert.pem").exits(1).says("is not trusted")

	public := laptop.withEnv("SSL_CERT_FILE=" + b.dir + "/cert.pem")
	public.feed([]byte(token), "login", named).exits(0)
	equal(t, "the authority", public.currentContext().Authority, "public")
	public.must("job", "ls")
	laptop.do("job", "ls").exits(1).says("is not trusted")
}
