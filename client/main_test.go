package client_test

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/test/testbed"
)

// examplesVariable is set for the run of this binary that has a server.
const examplesVariable = "BERTH_TEST_EXAMPLES"

func TestMain(m *testing.M) {
	switch flag.Parse(); {
	case os.Getenv(examplesVariable) != "":
	case testing.Short():
		_ = flag.Set("test.skip", "Example")
	default:
		_ = flag.Set("test.skip", "^Example")
		testbed.Isolate()
	}
	m.Run()
}

// The examples reach a real server over TLS, with an editor's token and nothing else.
func TestExamplesRunAgainstARealServer(t *testing.T) {
	const address = "127.0.0.1:18443"
	run := func(cmd *exec.Cmd) string {
		t.Helper()
		var complaint strings.Builder
		cmd.Stderr = &complaint
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v: %v\n%s%s", cmd.Args, err, out, &complaint)
		}
		return strings.TrimSpace(string(out))
	}
	bin, home := os.Getenv("BERTH_BIN"), t.TempDir()
	if bin == "" {
		bin = t.TempDir()
		build := exec.Command("go", "build", "-trimpath", "-o", bin, "../cmd/...")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		run(build)
	}
	berth := func(args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(bin, "berth"), args...)
		cmd.Env = []string{"BERTH_HOME=" + home, "PATH=" + os.Getenv("PATH")}
		return cmd
	}
	must(t, os.WriteFile(filepath.Join(home, "settings.yaml"), []byte("listen: "+address), 0o600))
	t.Cleanup(func() { run(berth("server", "stop")) })
	t.Cleanup(func() {
		for id := range strings.FieldsSeq(run(berth("job", "ls", "-q"))) {
			run(berth("job", "rm", "--force", id))
		}
	})
	load := berth("image", "import", "-", "busybox")
	load.Stdin = bytes.NewReader(imagetest.New(imagetest.Busybox(t)).OCILayout(t, "busybox"))
	run(load)

	self, err := os.Executable()
	must(t, err)
	examples := exec.Command(self, "-test.run=^Example", "-test.v", "-test.timeout=5m")
	examples.Env = []string{examplesVariable + "=1", "BERTH_SERVER=" + address, "BERTH_TOKEN=" + run(berth("token", "create", "--role", "editor"))}
	source, err := os.ReadFile("example_test.go")
	must(t, err)
	if out, want := run(examples), bytes.Count(source, []byte("\nfunc Example")); strings.Count(out, "--- PASS: Example") != want {
		t.Errorf("want %d examples to pass:\n%s", want, out)
	}
}
