package cli

import "testing"

func TestRetentionIsReadAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]string{
		"90d": "90d", "48h": "2d", "forever": "forever", "ci=90m, lab = forever": "30d,ci=1h30m0s,lab=forever",
		"0": "", "0d": "", "-1d": "", "30": "", "1w": "", "=1d": "", "ci=": "", "999999999999d": "",
	} {
		flag, got := retentionFlag{"": defaultRetention}, ""
		if flag.Set(text) == nil {
			got = flag.String()
		}
		if got != want {
			t.Errorf("%q is read as %q, want %q", text, got, want)
		}
	}
}
