package agent

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/cgroup"
)

func TestRemedyForLimitsFitsTheCause(t *testing.T) {
	v2, occupied := cgroup.Parent{Unified: true}, fmt.Errorf("the cgroup / %w", cgroup.ErrOccupied)
	for name, c := range map[string]struct {
		parent   cgroup.Parent
		err      error
		rootless bool
		want     string
	}{
		"root in a container":   {v2, occupied, false, "into a child"},
		"a delegated service":   {v2, occupied, true, "into a child"},
		"a user on version 1":   {cgroup.Parent{}, errors.New("denied"), true, "unified_cgroup_hierarchy"},
		"no systemd instance":   {v2, errors.New("not delegated"), true, `enable-linger "$USER" && berth server stop  #`},
		"controllers held back": {v2, nil, true, "daemon-reload && berth server stop"},
	} {
		if f := limitsFinding(c.parent, c.err, c.rootless); f.Level != model.FindingWarning || !strings.Contains(f.Remedy, c.want) {
			t.Errorf("%s: got %+v, want a warning whose remedy has %q", name, f, c.want)
		}
	}
}
