package matrix_test

import (
	"encoding/csv"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/berth/berth/internal/cli/matrix"
)

func TestFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	want := &matrix.Matrix{Columns: []string{"LR", "TAG"}, Rows: []map[string]string{{"LR": "1.10", "TAG": "007"}, {"LR": "1e-3", "TAG": "café, no"}}}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("LR\tTAG\r\n1.10\t007\r\n1e-3\tcafé, no\r\n")
	for name, text := range map[string]string{
		"clean.csv":     "LR,TAG\n1.10,007\n1e-3,\"café, no\"\n",
		"excel.csv":     "\uFEFFLR;TAG;;\r\n1.10;007;;\r\n1e-3;café, no;;\r\n;;;\r\n",
		"hint.csv":      "sep=|\nLR|TAG\n1.10|007\n1e-3|café, no",
		"margin.csv":    ",,\n,LR,TAG\n,1.10,007\n,1e-3,\"café, no\"",
		"old mac.csv":   "LR,TAG\r1.10,007\r1e-3,\"café, no\"\r",
		"typed":         "# rates, tags\n\nLR , TAG\n1.10 , 007 \n\n1e-3, \"café, no\"\n",
		"unicode.txt":   utf16,
		"list.json":     `[{"LR": 1.10, "TAG": "007"}, {"TAG": "caf\u00e9, no", "LR": 1e-3}]`,
		"lines":         "{\"LR\": 1.10, \"TAG\": \"007\"}\r\n{\"LR\": 1e-3, \"TAG\": \"café, no\"}\r\n",
		"list":          "# rows\n- LR: 1.10\n  TAG: 007\n- {LR: 1e-3, TAG: 'café, no'}\n",
		"documents.yml": "LR: 1.10\nTAG: 007\n---\nLR: 1e-3\nTAG: café, no\n---\n",
		"merged.yaml":   "- &first {LR: 1.10, TAG: 007}\n- <<: [{LR: 1e-3}, *first]\n  TAG: café, no\n",
	} {
		got, err := matrix.Read(name, []byte(text))
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}

func TestGuessIsSaid(t *testing.T) {
	m, err := matrix.Read("a.csv", []byte("LR;TAG\n0,5;caf\xe9\nTotal;\n"))
	if err != nil || m.Rows[0]["TAG"] != "café" || m.Rows[0]["LR"] != "0,5" || len(m.Warnings) != 3 {
		t.Errorf("read %+v, %v", m, err)
	}
}

func TestBadFileIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "no rows",
		"```\nA\n1\n```":                 "Markdown fence",
		"A,B\n":                          "no rows",
		"Runs\nA,B\n1,2":                 "no title",
		"A,A\n1,2":                       `line 1: "A" is there twice`,
		"A,B\n1\n":                       "line 2 has 1 values for 2",
		"A,B\n1,2,3\n":                   `line 2: value 3, "3", has no name`,
		"A,B\n1,2\nA,B\n":                "line 3 repeats",
		"A,B\n1,\"2\n3,4":                "line 2: a quote",
		"learning rate,B\n1,2":           "cannot be the name",
		"PK\x03\x04":                     "save the sheet as CSV",
		`[{"A": 1},]`:                    "no comma before ]",
		`[{"A": 1}`:                      "cut short",
		"[{\"A\": 1},\n{\"A\": [1, 2]}]": `line 2: the value of "A"`,
		`[{"A": 1, "A": 2}]`:             "twice",
		`[1, 2]`:                         "a list with an object for each row",
		"A: [1, 2]\nB: [3]":              "give a row for each value",
		"- &a {<<: *a}":                  "at most 16",
		"A\n" + strings.Repeat("1\n", matrix.MaxRows+1): "limit of 10000 rows",
		strings.Repeat("A", matrix.MaxSize+1):           "limit of 4 MiB",
	} {
		if _, err := matrix.Read("-", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", text, err, want)
		}
	}
}

func TestAnyTextSurvivesCSV(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(4, 2)), []rune("a1,;\t|\"\n #=é")
	for range 300 {
		var file strings.Builder
		w := csv.NewWriter(&file)
		w.Comma, w.UseCRLF = []rune(",;\t")[random.IntN(3)], random.IntN(2) == 0
		value := "<"
		for range random.IntN(8) {
			value += string(alphabet[random.IntN(len(alphabet))])
		}
		value += ">"
		if err := w.WriteAll([][]string{{"A", "B", "C"}, {value, "", value}}); err != nil {
			t.Fatal(err)
		}
		m, err := matrix.Read("a.csv", []byte(file.String()))
		if err != nil || !cmp.Equal(m.Rows, []map[string]string{{"A": value, "B": "", "C": value}}) {
			t.Fatalf("%q reads as %+v, %v", file.String(), m, err)
		}
	}
}
