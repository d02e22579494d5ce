package e2e

import (
	"crypto/ed25519"
	"crypto/tls"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

// as returns a client of the server's --listen.
func (w *web) as(token string) *berth {
	return w.withEnv("BERTH_SERVER="+w.address, "BERTH_TOKEN="+token)
}

func TestNamespaceHasGrantsAQuotaAndAnEnd(t *testing.T) {
	t.Parallel()
	w := newWeb(t, setup{})
	w.sh("true", "--namespace", "team").exits(125).says(`no namespace "team"`)
	w.do("namespace", "create", "Team").exits(1).says("lower-case")
	equal(t, "created", w.must("namespace", "create", "team"), "team")
	token := w.must("token", "create", "--role", "editor", "--namespace", "team")
	editor, data := w.as(token), filepath.Dir(filepath.Join(w.dir, w.write("data/file", "text")))

	editor.sh("true", "--mount", data+":/d:ro").exits(125).says("no grant for the host path")
	editor.sh("true", "--publish", "9001:80").exits(125).says("no grant for host port 9001")
	editor.do("namespace", "set", "--allow-mount", "/").exits(1).says("platform admin")
	w.must("namespace", "set", "team", "--allow-mount", data+"/:ro", "--allow-publish", "9000-9009")
	editor.sh("cat /d/file", "--mount", data+":/d:ro").exits(0).prints("text")
	editor.sh("true", "--mount", data+":/d").exits(125).says("may only read")
	editor.sh("true", "--mount", data+"/file:/d:ro").exits(125).says("no grant")
	editor.do("namespace", "get").exits(0).shows("team", data+":ro", "9000-9009")

	w.must("quota", "set", "team", "--memory", "100M", "--gpus", "0")
	w.must("quota", "set", "team", "--cpu", "2")
	editor.sh("true", "--memory", "200M").exits(125).says("quota")
	editor.do("quota", "ls").exits(0).shows("of 2", "of 100 MiB", "of unlimited", "0 of 0")
	equal(t, "refusals", len(read[[]struct{ ID string }](editor, "quota", "events")), 1)
	w.must("quota", "unset", "team", "--memory")
	editor.sh("true", "--memory", "200M").exits(0)
	equal(t, "the default namespace's jobs", len(w.jobs()), 0)

	editor.must("volume", "create", "v")
	w.do("namespace", "rm", "team", "--force").exits(1).says("1 volume", "1 role binding")
	editor.must("volume", "rm", "v")
	w.must("token", "rm", token)
	w.do("namespace", "rm", "team").exits(1).says("finished jobs", "--force")
	w.must("namespace", "rm", "team", "--force")
	w.killServer()
	w.do("namespace", "create", "team").exits(1).says("cannot be used again")
	w.sh("true", "--namespace", "team").exits(125).says("has been deleted")
	equal(t, "namespaces", read[[]struct{ Name string }](w.berth, "namespace", "ls"), []struct{ Name string }{{"default"}})
}

func TestRevocationEndsStreamsAndNotJobs(t *testing.T) {
	t.Parallel()
	w := newWeb(t, setup{})
	id := w.detach("echo up; " + gate)
	w.must("principal", "create", "alice")
	for _, c := range []struct {
		revoke []string
		says   string
	}{
		{[]string{"token", "rm"}, "has been revoked"},
		{[]string{"role", "revoke", "alice"}, "no role in namespace default"},
		{[]string{"principal", "disable", "alice"}, "alice is disabled"},
		{[]string{"principal", "rm", "alice"}, "has been removed"},
	} {
		w.must("principal", "enable", "alice")
		w.must("role", "grant", "alice", "viewer")
		token := w.must("token", "create", "--principal", "alice")
		follower := w.as(token).start("job", "logs", "-f", id)
		follower.await("up")
		if c.revoke[0] == "token" {
			c.revoke = append(c.revoke, token)
		}
		w.must(c.revoke...)
		follower.wait().exits(1).says(c.says)
		w.as(token).do("job", "ls").exits(1)
	}

	// The server waits for this caller, who never sends its first message.
	token := w.must("token", "create", "--role", "editor")
	body, silent := io.Pipe()
	defer silent.Close()
	request, err := http.NewRequest(http.MethodPost, "https://"+w.address+"/berth.v1.FileService/PutTree", body)
	check(t, err)
	request.Header = http.Header{"Content-Type": {"application/connect+proto"}, "Authorization": {"Bearer " + token}, "Expect": {"100-continue"}}
	transport := w.client.Transport.(*http.Transport)
	transport.ForceAttemptHTTP2, transport.ExpectContinueTimeout = true, patience
	go func() {
		_, _ = silent.Write([]byte{0}) // which is read once the handler runs
		_ = w.command("token", "rm", token).Run()
	}()
	response, err := w.client.Do(request)
	check(t, err)
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	contains(t, "the answer to a silent upload", string(answer), "unauthenticated")
	equal(t, "the job's state", w.job(id).State, "running")
}

func TestCertificatesAndSSHKeysAreCredentials(t *testing.T) {
	t.Parallel()
	w := newWeb(t, setup{})
	w.must("principal", "create", "ci", "--kind", "service")
	id := w.must("credential", "certificate", "ci", "ci.pem")
	w.do("credential", "certificate", "ci", "ci.pem").exits(1).says("name a new file")
	pair, err := tls.LoadX509KeyPair(filepath.Join(w.dir, "ci.pem"), filepath.Join(w.dir, "ci.pem"))
	check(t, err)
	asked := 0
	w.client.Transport.(*http.Transport).TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		asked++
		return &pair, nil
	}
	whoAmI := func(contentType, message string) string {
		response, err := w.client.Post("https://"+w.address+"/berth.v1.AccessService/WhoAmI", contentType, strings.NewReader(message))
		check(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		check(t, err)
		return string(answer)
	}
	w.expect("https://some-endpoint.localhost", "404 unknown")
	equal(t, "requests for a certificate at an endpoint", asked, 0)
	contains(t, "Connect's answer", whoAmI("application/json", "{}"), `"ci"`, id)
	contains(t, "gRPC-Web's answer", whoAmI("application/grpc-web", "\x00\x00\x00\x00\x00"), id, "grpc-status: 0")
	w.must("credential", "revoke", id[:8])
	contains(t, "the answer after revocation", whoAmI("application/json", "{}"), "unauthenticated", "revoked")

	key, err := ssh.NewPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public())
	check(t, err)
	line := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
	w.must("credential", "ssh-key", "ci", w.write("key.pub", "\uFEFF"+line+" ci@builder\r\n"))
	w.do("principal", "get", "ci").exits(0).shows("service", "revoked", "ci@builder", ssh.FingerprintSHA256(key))
}

func TestAuditTrailHasChangesAndDenialsAndNoSecret(t *testing.T) {
	t.Parallel()
	w := newWeb(t, setup{})
	token := w.must("token", "create", "--role", "admin", "--namespace", "team")
	admin, name := w.as(token), "token-"+strings.Split(token, "_")[1]
	admin.do("token", "create", "--role", "admin").exits(1).says("only a platform admin")
	admin.do("job", "ls", "--namespace", "default").exits(1).says("no role in namespace default")
	admin.do("job", "stop", token).exits(1)
	w.as("berth_x"+token[6:]).do("job", "ls").exits(1).says("not valid")
	type record struct{ Principal, From, Action, Namespace, Subject, Verdict string }
	lines := func(b *berth, flags ...string) (all []string) {
		for _, r := range read[[]record](b, append([]string{"audit"}, flags...)...) {
			all = append(all, strings.Join([]string{r.Principal, r.Action, r.Namespace, r.Verdict}, " "))
		}
		return all
	}
	equal(t, "denials", lines(w.berth, "--denied"), []string{" ListJobs  unauthenticated", name + " ListJobs default denied", name + " CreateToken  denied"})

	id := admin.detach("true")
	w.killServer() // so only what was committed with the job is there
	latest := read[[]record](w.berth, "audit", "-n", "1")[0]
	equal(t, "the latest record", latest, record{name, latest.From, "SubmitJob", "team", id, "allowed"})
	contains(t, "its address", latest.From, "127.")
	admin.must("job", "wait", id)
	equal(t, "the namespace's records", lines(admin), []string{name + " SubmitJob team allowed", name + " StopJob team failed", "local CreateToken team allowed"})
	if all := w.must("audit", "-o", "json"); strings.Contains(all, strings.Split(token, "_")[2]) {
		t.Errorf("the trail has a token:\n%s", all)
	}
}
