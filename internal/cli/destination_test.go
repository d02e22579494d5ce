package cli

import (
	"strings"
	"testing"
)

func TestWithoutLinuxTheCommandIsAClient(t *testing.T) {
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", homeVariable} {
		t.Setenv(name, t.TempDir())
	}
	t.Setenv(serverVariable, "")
	t.Setenv(contextVariable, "")
	for line, want := range map[string]int{
		"server": 1, "server status": 1, "server stop": 1, "agent": 1, "doctor": 1, "job ls": 1, "context use local": 1, "run --image i": exitRefused,
		"version": 0, "context ls": 0,
	} {
		var out, errs strings.Builder
		code := Main(t.Context(), Env{Args: strings.Fields(line), Stdout: &out, Stderr: &errs})
		if told := strings.Contains(errs.String(), "needs Linux") && strings.Contains(errs.String(), "berth login"); code != want || told != (want != 0) {
			t.Errorf("berth %s: exit %d, want %d, with stderr %q", line, code, want, &errs)
		}
	}
}
