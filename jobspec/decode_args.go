package jobspec

import (
	"math"
	"strconv"
	"strings"
	"unicode"
)

// minShmSize is low enough for any real use and catches a number meant as MiB.
const minShmSize = 64 << 10

func (d *decoder) container(n *node) *ContainerArgs {
	d.object(n, "image", "cmd entrypoint env work_dir gpu volumes aliases expose private resources "+
		"authentication restart_policy output required_vram trusted_execution_env shm_size restart_on_failure")
	c := &ContainerArgs{
		Image:               d.text(n.get("image")),
		Cmd:                 d.cmd(n.get("cmd")),
		Entrypoint:          d.entrypoint(n.get("entrypoint")),
		Env:                 d.textMap(n.get("env")),
		WorkDir:             d.text(n.get("work_dir")),
		GPU:                 d.boolean(n.get("gpu")),
		Aliases:             d.textOrTexts(n.get("aliases"), splitAliases),
		Expose:              d.expose(n.get("expose")),
		Private:             d.boolean(n.get("private")),
		Resources:           d.resources(n.get("resources")),
		Docker:              d.authentication(n.get("authentication")),
		Restart:             d.restart(n.get("restart_policy")),
		Output:              d.text(n.get("output")),
		RequiredVRAM:        d.number(n.get("required_vram")),
		TrustedExecutionEnv: d.enum(n.get("trusted_execution_env"), "SEV-SNP", "SEV-GUEST"),
		ShmSize:             d.shmSize(n.get("shm_size")),
	}
	for _, v := range d.list(n.get("volumes")) {
		d.object(v, "name dest", "")
		c.Volumes = append(c.Volumes, Mount{Name: d.text(v.get("name")), Dest: d.text(v.get("dest"))})
	}
	if old := n.get("restart_on_failure"); old != nil {
		d.bend(old.keyAt, old, `not in Nosana's contract; write "restart_policy": "on-failure", which wins over it`)
		if d.boolean(old) && c.Restart.Policy == "" {
			c.Restart.Policy = "on-failure"
		}
	}
	return c
}

func (d *decoder) vm(n *node) *VMArgs {
	d.object(n, "image", "cpu memory disk gpu cmd env expose private restart_policy")
	return &VMArgs{
		Image:   d.text(n.get("image")),
		CPU:     d.number(n.get("cpu")),
		Memory:  d.vmSize(n.get("memory")),
		Disk:    d.vmSize(n.get("disk")),
		GPU:     d.boolean(n.get("gpu")),
		Cmd:     d.cmd(n.get("cmd")),
		Env:     d.textMap(n.get("env")),
		Expose:  d.expose(n.get("expose")),
		Private: d.boolean(n.get("private")),
		Restart: d.restart(n.get("restart_policy")),
	}
}

func (d *decoder) cmd(n *node) []string {
	return d.textOrTexts(n, func(s string) []string { return []string{"/bin/sh", "-c", s} })
}

func (d *decoder) entrypoint(n *node) []string {
	return d.textOrTexts(n, func(s string) []string {
		if s == "" {
			return nil
		}
		return []string{s}
	})
}

// splitAliases also splits at spaces, which join the elements of a result.
func splitAliases(s string) []string {
	return strings.FieldsFunc(s, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
}

func (d *decoder) authentication(n *node) *DockerAuth {
	d.object(n, "", "docker")
	if n = n.get("docker"); !d.object(n, "", "username password email server") {
		return nil
	}
	return &DockerAuth{
		Username: d.text(n.get("username")),
		Password: Secret(d.text(n.get("password"))),
		Email:    d.text(n.get("email")),
		Server:   d.text(n.get("server")),
	}
}

func (d *decoder) restart(n *node) Restart {
	if n.is(kindBool) {
		d.errorf(n, `must be a string such as "no" or "on-failure", not a boolean`)
		return Restart{}
	}
	if !n.is(kindObject) {
		return Restart{Policy: d.enum(n, "no", "always", "unless-stopped", "on-failure")}
	}
	d.object(n, "policy", "restart_tries")
	return Restart{
		Policy: d.enum(n.get("policy"), "on-failure"),
		Tries:  d.usableInteger(n.get("restart_tries"), 0, math.MaxInt32),
	}
}

// sizeText returns a size for ParseSize, in which a number counts in unit.
func (d *decoder) sizeText(n *node, unit string) (text string, ok bool) {
	switch {
	case n.is(kindString):
		return n.text, true
	case n.is(kindNumber):
		return strconv.FormatFloat(d.number(n), 'f', -1, 64) + unit, true
	case n != nil:
		d.mismatch(n, `a size such as "512M"`)
	}
	return "", false
}

func (d *decoder) vmSize(n *node) string {
	text, ok := d.sizeText(n, "M")
	if _, err := ParseSize(text); ok && err != nil && !hasLiteral(text) {
		d.beyondContract(func() { d.errorf(n, "%v", err) })
	}
	return text
}

// shmSize reads a number as bytes, as Docker does.
func (d *decoder) shmSize(n *node) int64 {
	if n == nil {
		return 0
	}
	d.bend(n.keyAt, n, "not in Nosana's contract; Berth honours it, but Nosana may refuse the file")
	text, ok := d.sizeText(n, "")
	if !ok || hasLiteral(text) {
		return 0
	}
	size, err := ParseSize(text)
	if err != nil {
		d.errorf(n, "%v", err)
	} else if size < minShmSize {
		d.errorf(n, `must be at least 64K; a bare number counts bytes, so add a unit, as in "512M"`)
	}
	return size
}
