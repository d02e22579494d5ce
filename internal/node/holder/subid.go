package holder

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
)

// wantedIDs is how many subordinate ids it takes to run any usual image, whose
// files may belong to anyone up to nobody (65534).
const wantedIDs = 65536

// idRange is one line of /etc/subuid or /etc/subgid.
type idRange struct{ first, count uint64 }

// subordinateIDs are the ids that a user may map besides their own.
type subordinateIDs struct{ uids, gids []idRange }

// account returns the user's name, if known, and number. Either may be the
// owner of a line, in /etc/subgid too.
func account() (name, uid string) {
	uid = strconv.Itoa(os.Getuid())
	if u, err := user.LookupId(uid); err == nil {
		return u.Username, uid
	}
	// Without cgo, Go does not see the accounts of a directory service.
	if out, err := exec.Command("id", "-un").Output(); err == nil {
		return strings.TrimSpace(string(out)), uid
	}
	return uid, uid
}

// parseRanges returns the ranges of the given owners, or of everybody if none
// is given. They come in order and without overlap, as the kernel demands.
func parseRanges(file string, owners ...string) []idRange {
	var ranges []idRange
	for line := range strings.Lines(file) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 || len(owners) > 0 && !slices.Contains(owners, fields[0]) {
			continue
		}
		first, err1 := strconv.ParseUint(fields[1], 10, 32)
		count, err2 := strconv.ParseUint(fields[2], 10, 32)
		if err1 == nil && err2 == nil && count > 0 {
			ranges = append(ranges, idRange{first, count})
		}
	}
	slices.SortFunc(ranges, func(a, b idRange) int { return cmp.Compare(a.first, b.first) })
	var disjoint []idRange
	var covered uint64
	for _, r := range ranges {
		if first, end := max(r.first, covered), r.first+r.count; first < end {
			disjoint = append(disjoint, idRange{first, end - first})
			covered = end
		}
	}
	return disjoint
}

func total(ranges []idRange) (n uint64) {
	for _, r := range ranges {
		n += r.count
	}
	return n
}

// freeRange proposes ids that no line of the file has, as usermod spells them.
func freeRange(file string) string {
	first := uint64(100000)
	for _, r := range parseRanges(file) {
		first = max(first, r.first+r.count)
	}
	return fmt.Sprintf("%d-%d", first, first+wantedIDs-1)
}

// mapArguments makes own the namespace's id 0, and numbers the ranges from 1.
func mapArguments(pid int, own uint64, ranges []idRange) []string {
	args := []string{strconv.Itoa(pid)}
	var next uint64
	add := func(first, end uint64) {
		if first < end {
			args = append(args, fmt.Sprint(next), fmt.Sprint(first), fmt.Sprint(end-first))
			next += end - first
		}
	}
	add(own, own+1)
	for _, r := range ranges { // an id may be mapped only once, so leave out own
		add(r.first, min(r.first+r.count, own))
		add(max(r.first, own+1), r.first+r.count)
	}
	return args
}

// apply writes the id maps of the process's new user namespace.
func (ids subordinateIDs) apply(pid int) error {
	for _, cmd := range []*exec.Cmd{
		exec.Command("newuidmap", mapArguments(pid, uint64(os.Getuid()), ids.uids)...),
		exec.Command("newgidmap", mapArguments(pid, uint64(os.Getgid()), ids.gids)...),
	} {
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", errNoMapping, cmp.Or(strings.TrimSpace(string(out)), err.Error()))
		}
	}
	return nil
}
