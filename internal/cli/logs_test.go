package cli

import (
	"slices"
	"strings"
	"testing"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

func outChunk(op, text string) *berthv1.ReadLogsResponse {
	return &berthv1.ReadLogsResponse{Op: op, Stream: berthv1.LogStream_LOG_STREAM_STDOUT, Data: []byte(text)}
}

func endChunk(op string) *berthv1.ReadLogsResponse {
	return &berthv1.ReadLogsResponse{Op: op, End: true}
}

func printed(t *testing.T, width int, chunks ...*berthv1.ReadLogsResponse) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	p := newLogPrinter(newConsole(&out, &errs), width)
	for _, chunk := range chunks {
		if err := p.print(chunk); err != nil {
			t.Fatal(err)
		}
	}
	return out.String(), errs.String()
}

func TestLinesDoNotDependOnHowOutputWasSplit(t *testing.T) {
	const text, want = "one\n\ndos\r\n1%\r2%\rdone\nlast", "a | one\na | \na | dos\r\na | 1%\ra | 2%\ra | done\na | last\n"
	for size := range len(text) {
		var chunks []*berthv1.ReadLogsResponse
		for piece := range slices.Chunk([]byte(text), size+1) {
			chunks = append(chunks, outChunk("a", string(piece)))
		}
		if got, _ := printed(t, 1, append(chunks, endChunk("a"), endChunk("a"))...); got != want {
			t.Errorf("in pieces of %d: %q, want %q", size+1, got, want)
		}
	}
}

func TestOpsAndStreamsDoNotMixWithinALine(t *testing.T) {
	warning := outChunk("a", "warning\n")
	warning.Stream = berthv1.LogStream_LOG_STREAM_STDERR
	stdout, stderr := printed(t, 4, outChunk("a", "hel"), outChunk("long", "x\n"), warning, outChunk("a", "lo\n"))
	if stdout != "long | x\na    | hello\n" || stderr != "a    | warning\n" {
		t.Errorf("stdout %q, stderr %q", stdout, stderr)
	}
}

func TestCutEndsALineAndIsMarkedOnStderr(t *testing.T) {
	after := outChunk("a", "\x00after\n")
	after.CutBytes = 2048
	for width, want := range []string{"before\x00after\n", "a | before\na | \x00after\n"} {
		if stdout, stderr := printed(t, width, outChunk("a", "before"), after); stdout != want || !strings.Contains(stderr, "2 KiB of the log of a were cut") {
			t.Errorf("stdout %q, want %q; stderr %q", stdout, want, stderr)
		}
	}
}

func TestEndlessLineIsNotHeldBack(t *testing.T) {
	piece := outChunk("a", strings.Repeat("x", maxPartialLine/2))
	if stdout, _ := printed(t, 1, piece, piece, piece); len(stdout) < maxPartialLine {
		t.Errorf("only %d bytes were printed", len(stdout))
	}
}
