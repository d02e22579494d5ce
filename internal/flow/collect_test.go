package flow

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
)

func stdout(text string) model.LogChunk {
	return model.LogChunk{Stream: model.Stdout, Data: []byte(text)}
}

func stderr(text string) model.LogChunk {
	return model.LogChunk{Stream: model.Stderr, Data: []byte(text)}
}

func afterCut(chunk model.LogChunk) model.LogChunk {
	chunk.Cut = 2048
	return chunk
}

// collect returns the result of one pattern as the flow state shows it.
func collect(t testing.TB, pattern string, chunks ...model.LogChunk) (result string, warnings []string) {
	t.Helper()
	c := NewCollector([]model.ResultRule{{Name: "r", Pattern: pattern}})
	for _, chunk := range chunks {
		c.Add(chunk)
	}
	results, warnings := c.Finish()
	return toJSON(t, resultState(results["r"])), warnings
}

func TestPatternsMeanWhatTheyDoInJavaScript(t *testing.T) {
	for _, tc := range []struct{ pattern, log, want string }{
		{`n=\d+`, "n=1 n=2\nn=3\n", `["n=1","n=3"]`},
		{`n=(\d+)`, "n=7", `["n=7","7"]`},
		{`(?<=n=)\d+`, "n=7\n", `["7"]`},
		{`(?<!n=)\d`, "n=7 8\n", `["8"]`},
		{`zzz`, "n=7\n", `[]`},
		{`*`, "a\rb\n\nc", `["a\rb","","c"]`},
		{`^foo$`, "foo\nfoo\r\nfoo \n", `["foo","foo"]`},
		{`(a)|(b)()`, "b\n", `["b",null,"b",""]`},
		{`(?<first>a)(b)(?<third>c)\k<third>\2`, "abccb\n", `["abccb","a","b","c"]`},
		{`(?:(a)|b)+`, "ab\n", `["ab",null]`},
		{`\1(a)`, "a\n", `["a","a"]`},
		{`.+`, "a\rb\nc\u2028d\n", `["a","c"]`},
		{`\d+|\w+`, "é٣a\n", `["a"]`},
		{`\ba\b`, "éaé\n", `["a"]`},
		{`\S+`, "\u00a0\ufeffa\u0085\n", "[\"a\u0085\"]"},
		{`a[^]b|[]`, "a\rb\n", `["a\rb"]`},
		{`^..$`, "🎉\n", `["🎉"]`},
		{`🎉+é`, "🎉é\n", `["🎉é"]`},
		{`[\d-x]+`, "1-x\n", `["1-x"]`},
		{`[a-c-[b]]`, "b]\n", `["b]"]`},
		{`\p{L}\A\k`, "p{L}Ak\n", `["p{L}Ak"]`},
		{`\x41\u0042\103\cI\8\xZ\c`, "ABC\t8xZ\\c\n", `["ABC\t8xZ\\c"]`},
		{`a{,2}b{2}c{1,}?`, "a{,2}bbcc\n", `["a{,2}bbc"]`},
		{`ab?c(?:xyz)*(?!long text)`, "ac\n", `["ac"]`},
		{`a+b`, "aab\n", `["aab"]`},
		{`a.b`, "a\xffb\n", "[\"a\ufffdb\"]"},
	} {
		if got, _ := collect(t, tc.pattern, stdout(tc.log)); got != tc.want {
			t.Errorf("/%s/ on %q = %s, want %s", tc.pattern, tc.log, got, tc.want)
		}
	}
}

func TestABadPatternBecomesAnError(t *testing.T) {
	for _, pattern := range []string{
		`\`, `(`, `)`, `[a`, `[b-a]`, `a**`, `a++`, `+`, `{1}`, `^*`, `a{2,1}`, `(?i)a`, `(?>a)`, `(?#c)`, `(?P<n>a)`,
		`(?<=a)*`, `(?<1>a)`, `(?<n>a)(?<n>b)`, `(?<n>a)\k<m>`, `(?<n>a)[\k]`,
		strings.Repeat("a", maxPattern+1), strings.Repeat("()", maxGroups+1),
		strings.Repeat("(a|", 100) + strings.Repeat(")+", 100),
	} {
		if got, _ := collect(t, pattern, stdout("a\n")); !strings.HasPrefix(got, `"SyntaxError: Invalid regular expression: /`) {
			t.Errorf("/%.40s/ = %s, want a syntax error", pattern, got)
		}
	}
}

func TestResultsDoNotDependOnChunks(t *testing.T) {
	const log = "n=1\nné=x\r\n\nn=22 n=3\nn=4"
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		c := NewCollector([]model.ResultRule{{Name: "r", Pattern: `(?<=né?=)\w+`, Streams: []model.Stream{model.Stdout}}})
		for rest := log; rest != ""; {
			n := 1 + random.IntN(min(len(rest), 6))
			c.Add(stdout(rest[:n]))
			c.Add(stderr("n=9\n"[:random.IntN(5)]))
			rest = rest[n:]
		}
		results, _ := c.Finish()
		if got := toJSON(t, resultState(results["r"])); got != `["1","x","22","4"]` {
			t.Fatalf("result = %s", got)
		}
	}
}

func TestLinesThatACutToreAreDropped(t *testing.T) {
	got, warnings := collect(t, `\d+`, stdout("1\n2"), stderr("3"), afterCut(stdout("4")), stdout("5\n6\n"), stderr("7\n8\n"))
	if got != `["1","6","8"]` || len(warnings) != 1 {
		t.Errorf("result %s with warnings %q", got, warnings)
	}
	if got, _ := collect(t, `\d+`, afterCut(stderr("1\n")), stdout("2\n")); got != `["2"]` {
		t.Errorf("the one line of a quiet stream gave %s", got)
	}
}

func TestOnlyTheStartOfAHugeLineIsRead(t *testing.T) {
	filler := stdout(strings.Repeat(".", maxResultLine/2))
	got, warnings := collect(t, `n=\d|m=\d`, stdout("n=1"), filler, filler, filler, stdout("\n"), filler, filler, stdout("n=2\nn=3\n"))
	if got != `["n=1","n=3"]` || len(warnings) != 1 {
		t.Errorf("result %s with warnings %q", got, warnings)
	}
}

func TestARulePastALimitFailsAlone(t *testing.T) {
	for _, tc := range []struct {
		pattern, log string
		line         time.Duration
		want         string
	}{
		{`^(a+)+\1$`, strings.Repeat("a", 64) + "hunter2\n", time.Millisecond, "time limit"},
		{`*`, strings.Repeat("hunter2 hunter2 hunter2\n", 40_000), time.Hour, "size limit of 1 MiB"},
		{`^$`, strings.Repeat("\n", 140_000), time.Hour, "size limit of 1 MiB"},
		{`(a|b)*!`, strings.Repeat("a", 1<<19) + "hunter2!\n", time.Hour, "memory limit"},
	} {
		c := newCollector([]model.ResultRule{{Name: "greedy", Pattern: tc.pattern}, {Name: "modest", Pattern: "done"}},
			timeLimits{line: time.Hour, base: time.Hour})
		c.rules[0].re.MatchTimeout = tc.line
		c.Add(stdout(tc.log + "done\n"))
		results, _ := c.Finish()
		if r := results["greedy"]; !strings.Contains(r.Error, tc.want) || strings.Contains(r.Error, "hunter2") || r.Values != nil {
			t.Errorf("/%s/ has error %q and %d values, want only %q", tc.pattern, r.Error, len(r.Values), tc.want)
		}
		if diff := cmp.Diff(model.Result{Values: []*string{new("done")}}, results["modest"]); diff != "" {
			t.Errorf("beside /%s/ (-want +got):\n%s", tc.pattern, diff)
		}
	}
}

func TestTheTimeBudgetGrowsWithTheLog(t *testing.T) {
	for lines, wantError := range map[int]bool{1: true, 100: false} {
		c := newCollector([]model.ResultRule{{Name: "r", Pattern: "a"}}, timeLimits{line: time.Hour, base: time.Hour, perByte: time.Hour})
		c.rules[0].spent = 10 * time.Hour
		c.Add(stdout(strings.Repeat("a\n", lines)))
		if results, _ := c.Finish(); (results["r"].Error != "") != wantError {
			t.Errorf("after %d lines the error is %q", lines, results["r"].Error)
		}
	}
}

// Whatever is translated must compile, and the needle must never hide a match.
func FuzzPattern(f *testing.F) {
	f.Add(`(?<=n=)\d+`, "n=7")
	f.Add(`(?<a>x|[^\s-y]{2,})\k<a>+?\1(?!z)`, "xxx")
	f.Add(`ab{0}c+\u00e9*`, "acc")
	f.Fuzz(func(t *testing.T, source, line string) {
		if _, err := translate(source); err != nil {
			return
		}
		r := rule{ResultRule: model.ResultRule{Pattern: source}}
		if err := r.compile(100 * time.Millisecond); err != nil {
			t.Fatal(err)
		}
		if found, _ := r.re.MatchRunes(appendUnits(nil, []byte(line))); found && !strings.Contains(line, string(r.needle)) {
			t.Errorf("/%s/ matches %q, which lacks the needle %q", source, line, r.needle)
		}
	})
}

func BenchmarkCollector(b *testing.B) {
	chunk := stdout(strings.Repeat("step 12345 of the run took 17 ms, and all is well\n", 1000))
	for name, pattern := range map[string]string{"needle": `(?<=loss=)\S+`, "no needle": `[A-Z]{3}\d`} {
		b.Run(name, func(b *testing.B) {
			c := NewCollector([]model.ResultRule{{Name: "r", Pattern: pattern}})
			b.SetBytes(int64(len(chunk.Data)))
			for b.Loop() {
				c.Add(chunk)
			}
		})
	}
}
