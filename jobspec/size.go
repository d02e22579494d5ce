package jobspec

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// ParseSize returns the bytes in a size such as "512M", "4G" or "1.5GiB". Units
// are binary however they are spelt, and a bare number counts bytes.
func ParseSize(s string) (int64, error) {
	s = strings.TrimSpace(s)
	unit := strings.TrimLeft(s, "0123456789.")
	number, err := strconv.ParseFloat(s[:len(s)-len(unit)], 64)
	shift, known := unitShift(strings.ToUpper(strings.TrimSpace(unit)))
	if errors.Is(err, strconv.ErrSyntax) || !known {
		return 0, errors.New(`not a size; write a number and a unit, as in "512M" or "1.5G"`)
	}
	size := math.Ldexp(number, shift)
	if size >= math.MaxInt64 {
		return 0, errors.New("the size is too large")
	}
	return int64(size), nil
}

func unitShift(unit string) (shift int, ok bool) {
	if unit == "" || unit == "B" {
		return 0, true
	}
	power := strings.IndexByte("KMGTP", unit[0]) + 1
	switch unit[1:] {
	case "", "B", "I", "IB":
		return 10 * power, power > 0
	}
	return 0, false
}
