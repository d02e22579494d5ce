package cli

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

const (
	day              = 24 * time.Hour
	defaultRetention = 30 * day
	forever          = "forever"
)

// StorageConfig is where a server keeps what is not in its database, and for how long.
type StorageConfig struct {
	BlobStore, BlobEndpoint string
	// Retention is by namespace, with "" for all others. Zero is for ever.
	Retention map[string]time.Duration
}

func (c *StorageConfig) addFlags(f *pflag.FlagSet) {
	c.Retention = map[string]time.Duration{"": defaultRetention}
	f.StringVar(&c.BlobStore, "blob-store", "",
		"keep logs, artifacts, uploads and imported images at this `URL`, s3://BUCKET/PREFIX, with AWS's usual credentials (default: in BERTH_HOME)")
	f.StringVar(&c.BlobEndpoint, "blob-endpoint", "", "`URL` of the S3 server of --blob-store (default: as for --s3-endpoint)")
	f.Var(retentionFlag(c.Retention), "retention", "how long ended jobs are kept, such as 12h, 90d or forever; NAMESPACE=7d is for one namespace")
}

// A retentionFlag takes [NAMESPACE=]DURATION, apart by commas or in repeats of the flag.
type retentionFlag map[string]time.Duration

func (r retentionFlag) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		namespace, length, named := strings.Cut(item, "=")
		if !named {
			namespace, length = "", item
		}
		keep, ok := parseRetention(strings.TrimSpace(length))
		if namespace = strings.TrimSpace(namespace); !ok || named && namespace == "" {
			return errors.New("give a time such as 12h or 90d, or forever; for one namespace, NAMESPACE=7d")
		}
		r[namespace] = keep
	}
	return nil
}

// parseRetention refuses zero, which some would take for never and others for at once.
func parseRetention(text string) (time.Duration, bool) {
	if text == forever {
		return 0, true
	}
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		days, err := strconv.ParseInt(number, 10, 64)
		return time.Duration(days) * day, err == nil && days > 0 && days <= int64(math.MaxInt64/day)
	}
	keep, err := time.ParseDuration(text)
	return keep, err == nil && keep >= time.Second
}

func (r retentionFlag) String() string {
	var items []string
	for _, namespace := range slices.Sorted(maps.Keys(r)) {
		length := r[namespace].String()
		if r[namespace] == 0 {
			length = forever
		} else if r[namespace]%day == 0 {
			length = strconv.Itoa(int(r[namespace]/day)) + "d"
		}
		items = append(items, strings.TrimPrefix(namespace+"="+length, "="))
	}
	return strings.Join(items, ",")
}

func (retentionFlag) Type() string { return "time" }
