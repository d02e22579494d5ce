package flow_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/jobspec"
)

func withArgs(args string) string {
	return `{"version":"0.1","ops":[{"type":"container/run","id":"a","args":{"image":"x",` + args + `}}]}`
}

func withVariable(value, args string) string {
	return `{"global":{"variables":{"V":"` + value + `"}},` + withArgs(args)[1:]
}

// hidingPlaces are valid definitions with a credential at each @@.
func hidingPlaces() []string {
	const check = `"expose":[{"port":80,"health_checks":[{"type":"http","method":"POST","expected_status":200,"continuous":false,%s}]}]`
	return []string{
		withArgs(`"authentication":{"docker":{"username":"me","password":"@@"}}`),
		withArgs(`"resources":[{"type":"HF","target":"/m","repo":"a/b","accessToken":"@@"}]`),
		withArgs(`"resources":[{"type":"S3","target":"/m","url":"s3://b","IAM":{"REGION":"r","ACCESS_KEY_ID":"@@","SECRET_ACCESS_KEY":"@@"}}]`),
		withArgs(`"resources":[{"type":"S3","target":"/m","buckets":[{"url":"https://@@@store.test/b?@@"}]}]`),
		withArgs(`"env":{"HF_TOKEN":"@@","dbPassword":"@@","OPENAI_API_KEY":"@@","MODE":"fast","DB":"postgres://@@@db/x"}`),
		withArgs(`"cmd":["serve","--api-key","@@","--hf-token=@@","--port","80"]`),
		withArgs(`"cmd":"API_KEY='@@' serve --token @@; curl -H \"Authorization: Bearer @@\" \"https://a.test/?@@\""`),
		withArgs(`"cmd":"echo '[{\"accessToken\": \"@@\"}]'"`),
		withArgs(`"env":{"SECRET":"@@"},"cmd":"login me @@"`),
		withArgs(fmt.Sprintf(check, `"path":"/up?@@","headers":{"Authorization":"@@","Accept":"text/plain"},"body":{"auth":{"id":"@@"}}`)),
		withVariable("@@", `"authentication":{"docker":{"password":"%%global.variables.V%%"}}`),
		withVariable("@@", `"env":{"__spread__":"%%global.variables.V%%"}`),
		withVariable("@@", `"cmd":["serve","--key","%%global.variables.V%%"]`),
		`{"version":"0.1","ops":[],"global":{"env":{"TOKEN":"@@"},"variables":{"PASSWORD":"@@"}},"meta":{"credentials":["@@"]}}`,
		`{"version":"0.1","ops":[],"logistics":{"receive":{"type":"api","args":{"endpoint":"https://a.test/%%global.job%%?@@"}}}}`,
	}
}

func TestRedactHidesCredentialsAndNothingElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`Z[0-9][A-Za-z0-9_.+-]{6,30}`).Draw(t, "secret")
		for _, place := range hidingPlaces() {
			file := []byte(strings.ReplaceAll(place, "@@", secret))
			if _, problems := jobspec.Parse(file, jobspec.Options{}); problems.Err() != nil {
				t.Fatalf("%s: %v", place, problems.Err())
			}
			got, err := flow.Redact(file)
			if want := strings.ReplaceAll(place, "@@", "[redacted]"); err != nil || string(got) != want {
				t.Fatalf("got  %s, %v\nwant %s", got, err, want)
			}
		}
	})
}

func TestRedactLeavesWhatOnlyResemblesACredential(t *testing.T) {
	for _, file := range []string{
		withArgs(`"cmd":["vllm","--tokenizer","a/b","--max-num-batched-tokens","4096","--no-auth","--port","80"]`),
		withArgs(`"env":{"TOKENIZERS_PARALLELISM":"false","AUTHOR":"me","HF_TOKEN":"","KEY":"%%ops.a.results.key%%"}`),
		withArgs(`"cmd":"wget https://a.test/f@2 && [ $? = 0 ]"`),
		`{"ops":[{"id":"auth","results":{"token":"(?<=token=).*"}}],"meta":{"berth":{"ops":{"auth":{"memory":"1G"}}},"auth":false,"n":1.50}}`,
	} {
		if got, err := flow.Redact([]byte(file)); err != nil || string(got) != file {
			t.Errorf("got  %s, %v\nwant %s", got, err, file)
		}
	}
}

func TestRedactHidesWholeWhatIsTooLongToSearch(t *testing.T) {
	for _, script := range []string{strings.Repeat("--key=a ", 1<<17), strings.Repeat("a", 1<<20)} {
		const args = `"env":{"TOKEN":"%s"},"cmd":["%s","--port=80","login %[1]s"]`
		got, err := flow.Redact([]byte(withArgs(fmt.Sprintf(args, "aaaaaaab", script))))
		if want := withArgs(fmt.Sprintf(args, "[redacted]", "[redacted]")); err != nil || string(got) != want {
			t.Errorf("got  %.300s, %v\nwant %s", got, err, want)
		}
	}
}

func TestRedactReadsYAMLAsPeopleSaveIt(t *testing.T) {
	got, err := flow.Redact([]byte("\ufeff# token: in-a-comment\r\nmeta:\r\n  password: &p long-enough\r\n  copy: *p\r\n  key: 1234\r\nops: []\r\n"))
	if want := `{"meta":{"password":"[redacted]","copy":"[redacted]","key":"[redacted]"},"ops":[]}`; err != nil || string(got) != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}

func TestRedactGivesJSONOrAnError(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom([]string{"token", "=", `"`, "'", " ", "--", "://", "@", "?", ":", `\`, "é", "%%global.variables.V%%", "Bearer "})
		text, _ := json.Marshal(strings.Join(rapid.SliceOf(pieces).Draw(t, "text"), ""))
		if got, err := flow.Redact([]byte(withVariable("v", `"cmd":`+string(text)))); err != nil || !json.Valid(got) {
			t.Fatalf("got %s, %v", got, err)
		}
	})
	for _, file := range []string{"", "{", "a: [", "\xff\xfe\x00"} {
		if got, err := flow.Redact([]byte(file)); err == nil && !json.Valid(got) {
			t.Errorf("%q gave %s", file, got)
		}
	}
}
