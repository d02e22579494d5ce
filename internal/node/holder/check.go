package holder

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/model"
)

var (
	errNoMapping = errors.New("cannot map subordinate ids")
	errNoEntry   = errors.New("cannot enter the user namespace")
)

// lackError is what keeps a holder from starting, with the remedies.
type lackError []model.Finding

func (e lackError) Error() string {
	lines := make([]string, len(e))
	for i, f := range e {
		lines[i] = f.Detail + "; to mend it: " + f.Remedy
	}
	return strings.Join(lines, "\n")
}

// Check reports whether this user can have the namespaces that containers
// need. It finds out by starting a holder with command, and stopping it.
func Check(command []string) []model.Finding {
	err := trial(command)
	if lacks, ok := errors.AsType[lackError](err); ok {
		return lacks
	} else if err != nil {
		return []model.Finding{problem("namespaces", err.Error(), "")}
	}
	if os.Geteuid() == 0 {
		return []model.Finding{{Subject: "namespaces", Level: model.FindingOK, Detail: "network namespaces can be made"}}
	}
	findings := []model.Finding{{Subject: "namespaces", Level: model.FindingOK, Detail: "user and network namespaces can be made"}}
	_, uids := subordinates("uid")
	_, gids := subordinates("gid")
	findings = append(findings, uids, gids)
	if appArmorRestricts(readSysctl) {
		findings = append(findings, model.Finding{Subject: "AppArmor", Level: model.FindingWarning,
			Detail: "AppArmor restricts user namespaces and Berth has no profile, so containers may be denied their mounts and network",
			Remedy: appArmorRemedy(programs(command))})
	}
	return findings
}

func trial(command []string) error {
	dir, err := os.MkdirTemp("", "berth-doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	h, err := Ensure(Config{Dir: dir, Command: command})
	if err != nil {
		return err
	}
	return h.Stop()
}

// prerequisites returns an ordinary user's subordinate ids, and every lack
// that shows without trying.
func prerequisites() (ids subordinateIDs, lacks []model.Finding) {
	_, errUID := exec.LookPath("newuidmap")
	_, errGID := exec.LookPath("newgidmap")
	if errUID != nil || errGID != nil {
		lacks = append(lacks, problem("uidmap", "newuidmap and newgidmap are not installed", "sudo apt-get install uidmap"))
	}
	if _, err := exec.LookPath("nsenter"); err != nil {
		lacks = append(lacks, missingNsenter())
	}
	var uids, gids model.Finding
	ids.uids, uids = subordinates("uid")
	ids.gids, gids = subordinates("gid")
	for _, f := range []model.Finding{uids, gids} {
		if f.Level == model.FindingProblem {
			lacks = append(lacks, f)
		}
	}
	return ids, lacks
}

func missingNsenter() model.Finding {
	return problem("nsenter", "nsenter is not installed", "sudo apt-get install util-linux")
}

// subordinates reads and judges the user's ranges of a kind, "uid" or "gid".
func subordinates(kind string) ([]idRange, model.Finding) {
	name, uid := account()
	path := "/etc/sub" + kind
	file, _ := os.ReadFile(path) // a missing file grants nothing
	ranges := parseRanges(string(file), name, uid)
	n := total(ranges)
	f := model.Finding{Subject: "subordinate " + kind + "s", Level: model.FindingOK,
		Detail: fmt.Sprintf("%s gives %s %d ids", path, name, n)}
	if n >= wantedIDs-1 { // the user's own id is one more
		return ranges, f
	}
	f.Level = model.FindingProblem
	if n > 0 {
		f.Level = model.FindingWarning
		f.Detail += ", too few for images that use higher ones"
	}
	f.Remedy = fmt.Sprintf("sudo usermod --add-sub%ss %s %s", kind, freeRange(string(file)), name)
	if file == nil {
		f.Remedy = "sudo touch " + path + " && " + f.Remedy // usermod does not create it
	}
	return ranges, f
}

// explain adds the likely cause and its remedy to a failure to start a holder.
func explain(err error, command []string) error {
	if _, notFound := errors.AsType[*exec.Error](err); !notFound {
		if f, ok := diagnose(err, os.Geteuid() == 0, readSysctl, programs(command)); ok {
			return lackError{f}
		}
	}
	return fmt.Errorf("start the namespace holder: %w", err)
}

func diagnose(err error, root bool, sysctl func(string) string, programs []string) (model.Finding, bool) {
	// clone fails with ENOSPC at a limit and EINVAL if a namespace is not built in.
	refused := errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EINVAL)
	if !refused && !errors.Is(err, errNoMapping) && !errors.Is(err, errNoEntry) {
		return model.Finding{}, false
	}
	cause, remedy := "the kernel refuses new namespaces", "run Berth on the machine itself, or in a container started with --privileged"
	switch {
	case sysctl("user.max_net_namespaces") == "0":
		cause, remedy = "network namespaces are switched off", sysctlRemedy("user.max_net_namespaces=65536")
	case root:
	case sysctl("user.max_user_namespaces") == "0":
		cause, remedy = "user namespaces are switched off", sysctlRemedy("user.max_user_namespaces=65536")
	case sysctl("kernel.unprivileged_userns_clone") == "0":
		cause, remedy = "user namespaces are reserved for root", sysctlRemedy("kernel.unprivileged_userns_clone=1")
	case appArmorRestricts(sysctl):
		cause, remedy = "AppArmor restricts user namespaces", appArmorRemedy(programs)
	case errors.Is(err, errNoMapping):
		cause = "newuidmap or newgidmap failed"
		remedy = "sudo apt-get install --reinstall uidmap, and run Berth with your own primary group and without NoNewPrivileges"
	}
	return problem("namespaces", fmt.Sprintf("%s (%v)", cause, err), remedy), true
}

// appArmorRestricts reports whether Ubuntu's limit on user namespaces applies
// to this process. It spares those that have a profile.
func appArmorRestricts(sysctl func(string) string) bool {
	if sysctl("kernel.apparmor_restrict_unprivileged_userns") != "1" {
		return false
	}
	label, err := os.ReadFile("/proc/self/attr/apparmor/current")
	return err != nil || strings.TrimSpace(string(label)) == "unconfined"
}

func appArmorRemedy(programs []string) string {
	lines := []string{"'abi <abi/4.0>,'"}
	for _, path := range programs {
		lines = append(lines, fmt.Sprintf(`'profile %s "%s" flags=(unconfined) { userns, }'`, filepath.Base(path), path))
	}
	return `printf '%s\n' ` + strings.Join(lines, " ") +
		" | sudo tee /etc/apparmor.d/berth && sudo apparmor_parser -r /etc/apparmor.d/berth" +
		"  # or, for every program: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"
}

// programs returns the real paths of this program and of the holder's.
func programs(command []string) (paths []string) {
	self, _ := os.Executable()
	for _, name := range append([]string{self}, command[:min(1, len(command))]...) {
		path, err := exec.LookPath(name)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err == nil && (len(paths) == 0 || paths[0] != path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func sysctlRemedy(setting string) string {
	return "echo " + setting + " | sudo tee -a /etc/sysctl.d/90-berth.conf && sudo sysctl -w " + setting
}

// readSysctl returns "" for a setting that this kernel lacks.
func readSysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}

func problem(subject, detail, remedy string) model.Finding {
	return model.Finding{Subject: subject, Level: model.FindingProblem, Detail: detail, Remedy: remedy}
}
