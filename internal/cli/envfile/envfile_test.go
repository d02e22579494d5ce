package envfile_test

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/cli/envfile"
)

func lookup(name string) (string, bool) { return "inherited", name == "MINE" }

func asUTF16(text string, order binary.AppendByteOrder) (data []byte) {
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

func TestFilesReadAlikeHoweverTheyAreSaved(t *testing.T) {
	const file = `# a comment, with an apostrophe's trap
A=first
export A = pa$$word#1 # the last counts

	EMPTY=
NOTHING= # at all
URL=https://example.test/?a=b&c="d"
SINGLE='\n $HOME # "é"' # comment
DOUBLE="a\tb\n\"c\" \$ C:\dir\\"
PEM="-----BEGIN-----
# inside=
-----END-----"
MINE
export=1`
	want := map[string]string{
		"A": "pa$$word#1", "EMPTY": "", "NOTHING": "", "URL": `https://example.test/?a=b&c="d"`, "SINGLE": `\n $HOME # "é"`,
		"DOUBLE": "a\tb\n\"c\" $ C:\\dir\\", "PEM": "-----BEGIN-----\n# inside=\n-----END-----", "MINE": "inherited", "export": "1",
	}
	windows := strings.ReplaceAll(file, "\n", "\r\n") + "\r\n"
	for name, data := range map[string][]byte{
		"plain": []byte(file), "BOM and CRLF": []byte("\ufeff" + windows), "CR": []byte(strings.ReplaceAll(file, "\n", "\r")),
		"UTF-16LE": asUTF16(windows, binary.LittleEndian), "UTF-16BE": asUTF16(file, binary.BigEndian),
	} {
		got, err := envfile.Parse(data, lookup)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got)\n%s", name, err, diff)
		}
	}
}

func TestErrorsNameTheLineAndRepeatNothing(t *testing.T) {
	for file, want := range map[string]string{
		"A=1\nhunter2\n":               `line 2: it has no "="`,
		"A='x\ny'\n\nB=\"hunter2\n":    "line 4: the value's quote is never closed",
		`A="hunter2"x`:                 "line 1: text follows",
		"A: hunter2":                   "line 1: write NAME=VALUE",
		"=hunter2":                     "line 1: write NAME=VALUE",
		"K=--\nhunter2==\n-----END---": "line 3: write NAME=VALUE",
		"A=hunter2\xe9":                "not text",
		"A=hunter2\x00":                "not text",
	} {
		if _, err := envfile.Parse([]byte(file), lookup); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%q) = %v, want %q and none of the text", file, err, want)
		}
	}
}

func TestAnyTextSurvivesDoubleQuotes(t *testing.T) {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`)
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringOf(rapid.RuneFrom([]rune("an é\t\r\n\"'\\$#="))).Draw(t, "value")
		got, err := envfile.Parse([]byte(`A="`+escape.Replace(value)+"\"\nB=1"), lookup)
		if err != nil || got["A"] != value || got["B"] != "1" {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestOnlyOneLineOfTextIsTrimmed(t *testing.T) {
	for data, want := range map[string]string{
		"token\n": "token", "\ufeff token \r\n\r\n": " token ", string(asUTF16("token\r\n", binary.LittleEndian)): "token",
		"a\r\nb\r\n": "a\r\nb\r\n", "\x80key\n": "\x80key\n", "\x01key\n": "\x01key\n", "\xff\xfe\x12\x34": "\xff\xfe\x12\x34",
	} {
		if got := string(envfile.Value([]byte(data))); got != want {
			t.Errorf("Value(%q) = %q, want %q", data, got, want)
		}
	}
}
