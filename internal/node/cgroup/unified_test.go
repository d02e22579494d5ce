package cgroup

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOccupied(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  bool
	}{
		"the machine's root": {map[string]string{"cgroup.procs": "2\n"}, false},
		"an inner cgroup":    {map[string]string{"cgroup.procs": "", "cgroup.type": "domain\n"}, false},
		"a container's root": {map[string]string{"cgroup.procs": "1\n", "cgroup.type": "domain\n"}, true},
	} {
		dir := t.TempDir()
		for file, text := range c.files {
			if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if got := occupied(dir); got != c.want {
			t.Errorf("occupied(%s) = %v, want %v", name, got, c.want)
		}
	}
}

func TestSystemdUser(t *testing.T) {
	for path, want := range map[string]string{
		"/user.slice/user-1000.slice/user@1000.service/berth-1": "1000",
		"/system.slice/berth.service/berth-1":                   "",
		"/berth-1":                                              "",
		"":                                                      "",
	} {
		if uid, ok := (Parent{Path: path}).SystemdUser(); uid != want || ok != (want != "") {
			t.Errorf("SystemdUser of %q = %q, %v, want %q", path, uid, ok, want)
		}
	}
}
