package holder

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/holder/detached"
	"github.com/berth/berth/test/testbed"
)

// The tests named TestKernel… need root, and are left out under -short.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "server" {
		_ = json.NewEncoder(os.Stdout).Encode(playServer(os.Args[2]))
		return
	}
	if flag.Parse(); testing.Short() {
		_ = flag.Set("test.skip", "^TestKernel")
	} else {
		testbed.Isolate()
	}
	m.Run()
}

func sleeper() []string { return []string{"/bin/sleep", "infinity"} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// report is what a child that starts as the server does has seen.
type report struct {
	Error, UIDMap, Network, Descriptor string
	Findings                           []model.Finding
	PID, Holder, UID                   int
	Rootless                           bool
}

func playServer(dir string) (r report) {
	h, err := Ensure(Config{Dir: dir, Command: sleeper()})
	if err == nil {
		r.Holder, err = h.PID(), h.Enter()
	}
	if err != nil {
		return report{Error: err.Error(), Findings: Check(sleeper())}
	}
	uidMap, _ := os.ReadFile("/proc/self/uid_map")
	r.UIDMap = strings.Join(strings.Fields(string(uidMap)), " ")
	r.Network, _ = os.Readlink("/proc/self/ns/net")
	r.Descriptor, _ = os.Readlink("/proc/self/fd/3")
	r.PID, r.UID, r.Rootless = os.Getpid(), os.Geteuid(), Rootless()
	return r
}

func serverCommand(t *testing.T, user *testbed.User) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	t.Cleanup(func() {
		if p, err := detached.Find(filepath.Join(user.Home, "holder.json")); err == nil {
			must(t, p.Stop())
		}
	})
	return user.Command(user.Install(t, self), "server", user.Home)
}

func reportOf(t *testing.T, cmd *exec.Cmd) (r report) {
	t.Helper()
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	must(t, err)
	must(t, json.Unmarshal(out, &r))
	return r
}

func TestKernelRootFindsItsHolderOrStartsAnother(t *testing.T) {
	ensure := func(c Config) *Holder {
		h, err := Ensure(c)
		must(t, err)
		t.Cleanup(func() { must(t, h.Stop()) })
		return h
	}
	c := Config{Dir: t.TempDir(), Command: sleeper()}
	first := ensure(c)
	must(t, first.Enter())
	if Rootless() {
		t.Error("root is said to be rootless")
	}
	if again := ensure(c); again.PID() != first.PID() {
		t.Errorf("holder = %d, want %d again", again.PID(), first.PID())
	}
	must(t, unix.Kill(first.PID(), unix.SIGKILL))
	must(t, first.process.Wait(t.Context()))
	if _, err := first.Hub(); err == nil {
		t.Error("a dead holder's hub was opened")
	}
	second := ensure(c)
	must(t, first.Stop())
	if again := ensure(c); again.PID() != second.PID() {
		t.Errorf("holder = %d, want the successor %d", again.PID(), second.PID())
	}
	if findings := Check(sleeper()); len(findings) != 1 || findings[0].Level != model.FindingOK {
		t.Errorf("findings = %+v, want one that is ok", findings)
	}
}

func TestKernelUserEntersOnlyTheUserNamespace(t *testing.T) {
	user := testbed.NewUser(t)
	inherited, err := os.Open("/dev/zero")
	must(t, err)
	defer inherited.Close()
	cmd := serverCommand(t, user)
	cmd.ExtraFiles = []*os.File{inherited}
	got := reportOf(t, cmd)
	network, _ := os.Readlink("/proc/self/ns/net")
	want := report{PID: cmd.Process.Pid, Holder: got.Holder, Rootless: true, Network: network, Descriptor: "/dev/zero",
		UIDMap: fmt.Sprintf("0 %d 1 1 %d 65536", user.UID, user.FirstSubordinate)}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("after Enter:\n got %+v\nwant %+v", got, want)
	}
	if again := reportOf(t, serverCommand(t, user)); again.Holder != got.Holder {
		t.Errorf("the next server found holder %d, want %d", again.Holder, got.Holder)
	}
}

func TestKernelEveryLackIsNamedWithItsRemedy(t *testing.T) {
	user := testbed.NewUser(t)
	testbed.ReplaceFile(t, "/etc/subuid", "somebody:100000:65536\n")
	cmd := serverCommand(t, user)
	cmd.Env = append(cmd.Env, "PATH="+user.Home)
	got := reportOf(t, cmd)
	for _, remedy := range []string{"sudo apt-get install uidmap", "sudo apt-get install util-linux", "sudo usermod --add-subuids 165536-231071 " + user.Name} {
		if !strings.Contains(got.Error, remedy) {
			t.Errorf("Ensure's error %q does not name %q", got.Error, remedy)
		}
		if !slices.ContainsFunc(got.Findings, func(f model.Finding) bool { return f.Level == model.FindingProblem && f.Remedy == remedy }) {
			t.Errorf("findings %+v have no problem with remedy %q", got.Findings, remedy)
		}
	}
}

func TestRefusalIsTracedToItsSetting(t *testing.T) {
	for _, c := range []struct {
		err                  error
		setting, value, want string
	}{
		{unix.ENOSPC, "user.max_user_namespaces", "0", "sysctl -w user.max_user_namespaces=65536"},
		{unix.EPERM, "kernel.unprivileged_userns_clone", "0", "sysctl -w kernel.unprivileged_userns_clone=1"},
		{unix.EACCES, "kernel.apparmor_restrict_unprivileged_userns", "1", `profile berth "/opt/berth" flags=(unconfined) { userns, }`},
		{errNoMapping, "", "", "--reinstall uidmap"},
		{unix.EPERM, "", "", "--privileged"},
	} {
		sysctl := func(name string) string { return map[string]string{c.setting: c.value}[name] }
		if f, _ := diagnose(c.err, false, sysctl, []string{"/opt/berth"}); !strings.Contains(f.Remedy, c.want) {
			t.Errorf("%v with %s=%s: remedy %q, want it to contain %q", c.err, c.setting, c.value, f.Remedy, c.want)
		}
	}
}

func TestMapHasEachIDOnce(t *testing.T) {
	ranges := parseRanges("other:1:9\nme:300:50\n1000:320:80\nme:bad:1\nme:990:20\n", "me", "1000")
	got := strings.Join(mapArguments(7, 1000, ranges), " ")
	if want := "7 0 1000 1 1 300 50 51 350 50 101 990 10 111 1001 9"; got != want {
		t.Errorf("arguments = %s, want %s", got, want)
	}
}
