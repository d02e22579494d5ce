package cli

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/jobspec"
)

// plainFlagError says what a flag of a built-in type takes, in place of strconv's words.
func plainFlagError(err error) error {
	number, ok := errors.AsType[*strconv.NumError](err)
	if !ok {
		return err
	}
	advice := "give a whole number"
	if number.Func == "ParseBool" {
		advice = "give true or false"
	} else if errors.Is(number, strconv.ErrRange) {
		advice = "that is out of range"
	}
	return errors.New(strings.Replace(err.Error(), number.Error(), advice, 1))
}

// A sizeFlag is a number of bytes, written as 512M or 1.5G.
type sizeFlag int64

func (s *sizeFlag) Set(text string) error {
	n, err := jobspec.ParseSize(text)
	*s = sizeFlag(n)
	return err
}

func (s *sizeFlag) String() string {
	if *s == 0 {
		return "0"
	}
	return strings.ReplaceAll(formatBytes(int64(*s)), " ", "")
}

func (*sizeFlag) Type() string { return "size" }

// A cpuFlag is thousandths of a core, written as a number of cores.
type cpuFlag int64

func (c *cpuFlag) Set(text string) error {
	cores, err := strconv.ParseFloat(text, 64)
	millis := math.Round(cores * 1000)
	if inRange := millis >= jobspec.MinMilliCPU && millis <= jobspec.MaxMilliCPU; err != nil || !inRange {
		return errors.New("give a number of cores, such as 2 or 0.5, from 0.01 up")
	}
	*c = cpuFlag(millis)
	return nil
}

func (c *cpuFlag) String() string { return formatCPU(int64(*c)) }

func (*cpuFlag) Type() string { return "cores" }

// A durationFlag is a time.Duration with a message that shows the way.
type durationFlag time.Duration

func (d *durationFlag) Set(text string) error {
	value, err := time.ParseDuration(text)
	if err != nil {
		return errors.New("give a number with the unit s, m or h, such as 90s or 1h30m; a day is 24h")
	}
	*d = durationFlag(value)
	return nil
}

func (d *durationFlag) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (*durationFlag) Type() string { return "duration" }

// parsePairs reads NAME=VALUE arguments. With inherit, a bare name takes its
// value from the environment, which keeps a secret off the command line.
func parsePairs(flag string, arguments []string, inherit bool) (map[string]string, error) {
	pairs := map[string]string{}
	for _, argument := range arguments {
		name, value, found := strings.Cut(argument, "=")
		if !found && inherit {
			if value, found = os.LookupEnv(name); !found {
				return nil, fmt.Errorf("--%s %s: no such variable is set here; give it as NAME=VALUE", flag, name)
			}
		}
		if !found || name == "" {
			return nil, fmt.Errorf("--%s takes NAME=VALUE", flag)
		}
		pairs[name] = value
	}
	return pairs, nil
}

// A portsFlag collects ports and ranges of them, apart by commas or in repeats of the flag.
type portsFlag []uint32

func (p *portsFlag) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(to, 10, 16)
		if firstErr != nil || lastErr != nil || first == 0 || last < first {
			return errors.New("give a port from 1 to 65535, or a range such as 9000-9010")
		}
		for port := first; port <= last; port++ {
			*p = append(*p, uint32(port))
		}
	}
	return nil
}

func (*portsFlag) String() string { return "" }

func (*portsFlag) Type() string { return "ports" }
