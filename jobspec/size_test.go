package jobspec_test

import (
	"testing"

	"github.com/berth/berth/jobspec"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "512": 512, "7b": 7, "1k": 1 << 10, "512M": 512 << 20, "512Mi": 512 << 20,
		"4G": 4 << 30, "4gb": 4 << 30, "1.5GiB": 3 << 29, " 2 TiB ": 2 << 40, ".5P": 1 << 49,
	} {
		if got, err := jobspec.ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v, want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "M", "-1M", "1,5G", "1.2.3G", "1X", "1MM", "1e3", "NaN", "8192P", "9223372036854775808"} {
		if got, err := jobspec.ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %d, want an error", text, got)
		}
	}
}
