// Package e2e tests Berth as a user sees it: the real binaries, on a real OCI
// runtime and a real registry, in namespaces of the tests' own.
//
// A test gets an installation from newBerth, which also checks that nothing is
// left when the test ends. Tests wait for conditions and never for durations. A
// task that must stay until the test is ready runs gate, and is then released.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/berth/berth/test/testbed"
)

const (
	repository = "../.."
	// binVariable names the directory of the programs under test.
	binVariable = "BERTH_BIN"
	// shortTests need neither a container nor any privilege.
	shortTests = "^(TestValidate|TestUsage|TestEveryExample)"
)

func TestMain(m *testing.M) {
	// Much of a test's time is spent waiting.
	_ = flag.Set("test.parallel", strconv.Itoa(min(2*runtime.NumCPU(), 8)))
	if flag.Parse(); !testing.Short() {
		testbed.Isolate()
	} else if flag.Lookup("test.run").Value.String() == "" {
		_ = flag.Set("test.run", shortTests)
	}
	if os.Getenv(binVariable) == "" {
		dir, err := build()
		if err != nil {
			fmt.Fprintln(os.Stderr, "cannot build Berth:", err)
			os.Exit(1)
		}
		defer os.RemoveAll(dir)
	}
	m.Run()
}

func build() (string, error) {
	dir, err := os.MkdirTemp("", "berth-bin-")
	if err != nil {
		return "", err
	}
	// Each form finds its packages in the cache: of make build, or of go test.
	cmd := exec.Command("go", "build", "-trimpath", "-o", dir, "./cmd/...")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if testing.Short() {
		cmd = exec.Command("go", "build", "-ldflags=-s -w", "-o", dir, "./cmd/berth")
	}
	cmd.Dir = repository
	if out, err := cmd.CombinedOutput(); err != nil {
		_ = os.RemoveAll(dir)
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return dir, os.Setenv(binVariable, dir)
}

func program(name string) string { return filepath.Join(os.Getenv(binVariable), name) }
