package network

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"
)

// firewall gets one link through the forwarding rules of others, such as
// Docker and ufw. A packet must pass every table, so an accept in ours is not
// enough. The accepts are wide because our own table has the last word too.
type firewall struct {
	link string
	tag  string // the comment by which our rules are known
}

// admit adds the accepts that are lacking, and otherwise changes nothing.
func (f firewall) admit() error { return errors.Join(f.eachChain(f.admitTo), f.admitLegacy()) }

// retract removes every accept that admit added.
func (f firewall) retract() error { return errors.Join(f.eachChain(f.retractFrom), f.retractLegacy()) }

// eachChain lets edit queue changes to each foreign chain that filters
// forwarded IPv4. Those of iptables-nft are among them.
func (f firewall) eachChain(edit func(*nftables.Conn, *nftables.Chain, []*nftables.Rule)) error {
	conn := &nftables.Conn{}
	chains, err := conn.ListChains()
	if err != nil {
		return fmt.Errorf("list nftables chains: %w", err)
	}
	var errs []error
	for _, c := range chains {
		if c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookForward || strings.HasPrefix(c.Table.Name, "berth-") ||
			c.Table.Family != nftables.TableFamilyIPv4 && c.Table.Family != nftables.TableFamilyINet {
			continue
		}
		rules, err := conn.GetRules(c.Table, c)
		if err == nil {
			edit(conn, c, rules)
			err = conn.Flush()
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("chain %s of table %s: %w", c.Name, c.Table.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (f firewall) admitTo(conn *nftables.Conn, c *nftables.Chain, rules []*nftables.Rule) {
	matches := []clause{to(f.link), from(f.link)}
	ours := slices.DeleteFunc(slices.Clone(rules), func(r *nftables.Rule) bool { return !f.owns(r) })
	if len(ours) == len(matches) || !drops(c, rules) {
		return
	}
	f.retractFrom(conn, c, ours)
	for _, match := range matches {
		// This is a form that iptables-nft can read back.
		conn.InsertRule(&nftables.Rule{Table: c.Table, Chain: c,
			Exprs:    slices.Concat(match, clause{&expr.Counter{}}, accept()),
			UserData: userdata.AppendString(nil, userdata.TypeComment, f.tag)})
	}
}

func (f firewall) retractFrom(conn *nftables.Conn, _ *nftables.Chain, rules []*nftables.Rule) {
	for _, r := range rules {
		if f.owns(r) {
			_ = conn.DelRule(r) // fails only for a rule that was not listed
		}
	}
}

// owns knows both forms of a comment, as iptables-restore may rewrite ours.
func (f firewall) owns(r *nftables.Rule) bool {
	return bytes.Contains(r.UserData, append([]byte(f.tag), 0)) || slices.ContainsFunc(r.Exprs, func(e expr.Any) bool {
		match, ok := e.(*expr.Match)
		if !ok {
			return false
		}
		comment, ok := match.Info.(*xt.Comment)
		return ok && string(*comment) == f.tag
	})
}

// drops reports whether a chain stops what it does not know, by its policy or
// by a last rule without conditions.
func drops(c *nftables.Chain, rules []*nftables.Rule) bool {
	if c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop {
		return true
	}
	if len(rules) == 0 {
		return false
	}
	for _, e := range rules[len(rules)-1].Exprs {
		switch e := e.(type) {
		case *expr.Counter, *expr.Log:
		case *expr.Reject:
			return true
		case *expr.Target:
			return e.Name == "REJECT"
		case *expr.Verdict:
			return e.Kind == expr.VerdictDrop
		default:
			return false
		}
	}
	return false
}

// legacyRules lists the FORWARD chain of iptables-legacy, if its filter table
// is in use. Asking the program without need would create the table.
func legacyRules() ([]string, error) {
	if tables, _ := os.ReadFile("/proc/self/net/ip_tables_names"); !slices.Contains(strings.Fields(string(tables)), "filter") {
		return nil, nil
	}
	out, err := legacy("-S", "FORWARD")
	return strings.Split(strings.TrimSpace(out), "\n"), err
}

func (f firewall) admitLegacy() error {
	rules, err := legacyRules()
	if err != nil || len(rules) == 0 {
		return err
	}
	last := rules[len(rules)-1]
	if !slices.Contains(rules, "-P FORWARD DROP") && last != "-A FORWARD -j DROP" && !strings.HasPrefix(last, "-A FORWARD -j REJECT") {
		return nil
	}
	for _, direction := range []string{"-o", "-i"} {
		if f.countLegacy(rules, direction) == 0 {
			err = errors.Join(err, f.editLegacy("-I", direction))
		}
	}
	return err
}

func (f firewall) retractLegacy() error {
	rules, err := legacyRules()
	if errors.Is(err, exec.ErrNotFound) {
		return nil // then we have added nothing
	}
	for _, direction := range []string{"-o", "-i"} {
		for range f.countLegacy(rules, direction) {
			err = errors.Join(err, f.editLegacy("-D", direction))
		}
	}
	return err
}

func (f firewall) countLegacy(rules []string, direction string) (n int) {
	for _, rule := range rules {
		if strings.HasPrefix(rule, "-A FORWARD "+direction+" "+f.link+" ") && strings.Contains(rule, f.tag) {
			n++
		}
	}
	return n
}

func (f firewall) editLegacy(action, direction string) error {
	_, err := legacy(action, "FORWARD", direction, f.link, "-m", "comment", "--comment", f.tag, "-j", "ACCEPT")
	return err
}

// legacy runs iptables-legacy, whose tables netlink does not reach.
func legacy(args ...string) (string, error) {
	program, err := exec.LookPath("iptables-legacy")
	if err != nil {
		if program, _ = exec.LookPath("/usr/sbin/iptables-legacy"); program == "" {
			return "", err
		}
	}
	out, err := exec.Command(program, append([]string{"--wait", "5"}, args...)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("iptables-legacy %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(out))
	}
	return string(out), nil
}
