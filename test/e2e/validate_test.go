package e2e

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
)

const (
	validFile  = `{"version": "0.1", "ops": [{"type": "container/run", "id": "a", "args": {"image": "busybox", "cmd": "echo é"}}]}`
	faultyFile = `version: "0.1"
ops:
  - type: container/run
    id: a
    args:
      image: busybox
      comd: ls
      work_dir: 7
`
)

// encodings returns the text as editors on other systems save it.
func encodings(text string) map[string]string {
	wide := func(order binary.AppendByteOrder) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	return map[string]string{
		"clean": text, "bom": "\ufeff" + text, "crlf": strings.ReplaceAll(text, "\n", "\r\n"),
		"utf16le": wide(binary.LittleEndian), "utf16be": wide(binary.BigEndian),
	}
}

func TestValidateGivesEveryProblemItsPlaceInAnyEncoding(t *testing.T) {
	b := newCLI(t, setup{})
	for name, text := range encodings(faultyFile) {
		b.do("validate", b.write(name, text)).exits(1).prints("").
			says(name+":7:7: error: ops[0].args.comd: ", `"cmd"`, name+":8:17: error: ops[0].args.work_dir: ")
	}
	for name, text := range encodings(validFile) {
		b.do("validate", b.write(name, text)).exits(0).prints(name + ": valid\n")
	}
}

func TestValidateReadsStdinAndGoesOnAfterABadFile(t *testing.T) {
	b := newCLI(t, setup{})
	b.feed([]byte(validFile), "validate", "-").exits(0).prints("stdin: valid\n")
	b.feed([]byte(faultyFile), "validate", "-", "absent.json", b.write("good.json", validFile)).
		exits(1).prints("good.json: valid\n").says("stdin:7:7:", "absent.json")
}

func TestValidateNamesTheCauseOfABrokenFile(t *testing.T) {
	b := newCLI(t, setup{})
	for cause, text := range map[string]string{
		"comma":      `{"version": "0.1", "ops": [],}`,
		"duplicate":  `{"version": "0.1", "version": "0.2", "ops": []}`,
		"deployment": `{"name": "x", "market": "m", "replicas": 1, "job_definition": ` + validFile + `}`,
		"4 MiB":      validFile + strings.Repeat(" ", 4<<20),
		"64":         strings.Repeat("[", 100_000),
	} {
		b.feed([]byte(text), "validate", "-").exits(1).says(cause)
	}
}

func TestValidateAllowsBendsUnlessStrict(t *testing.T) {
	b := newCLI(t, setup{})
	file := b.file(task("a", "true").with("shm_size", "1G"))
	b.do("validate", file).exits(0).says("warning: ops[0].args.shm_size")
	b.do("validate", "--strict", file).exits(1).says("error: ops[0].args.shm_size")
}

func TestUsageErrorsSayWhatToDoAndStartNoServer(t *testing.T) {
	b := newCLI(t, setup{})
	b.do("version").exits(0).shows("berth ")
	b.do("completion", "bash").exits(0).shows("berth")
	b.do("job", "lst").exits(1).says("did you mean")
	b.do("job", "get").exits(1).says("usage: berth job get ID")
	b.do("run").exits(125).says("berth run --image")
	b.do("run", "alpine").exits(125).says("berth run --image alpine")
	b.do("run", "--memory", "much", "--image", busybox).exits(125).says("--memory", "--help")
	b.do("run", b.write("job.yaml", faultyFile)).exits(125).prints("").says("job.yaml:7:7:")
	b.do("server", "status").exits(1).says("`berth server` starts one")
	b.do("server", "stop").exits(0).says("no server is running")
	if _, err := os.Stat(filepath.Join(b.home, "server.log")); err == nil {
		t.Error("a server was started")
	}
}
