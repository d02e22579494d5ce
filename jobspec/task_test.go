package jobspec_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/berth/berth/jobspec"
)

func TestParseSecretUse(t *testing.T) {
	for text, want := range map[string]jobspec.SecretUse{
		"db":                          {Secret: "db"},
		"db/USER:optional":            {Secret: "db", Key: "USER", Optional: true},
		"TOKEN=hf":                    {Secret: "hf", Env: "TOKEN"},
		"/keys/=tls":                  {Secret: "tls", Path: "/keys/"},
		"/a=b:c=tls/key:440,optional": {Secret: "tls", Key: "key", Path: "/a=b:c", Mode: 0o440, Optional: true},
	} {
		if got, err := jobspec.ParseSecretUse(text); got != want || err != nil {
			t.Errorf("ParseSecretUse(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "A=", "=hunter2", "A=hunter2/", "a/b=hunter2", "A=hunter2==", "A=x:hunter2", "A=hunter2:0400", "/a=hunter2:4755", "/a=hunter2:0"} {
		if _, err := jobspec.ParseSecretUse(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParseSecretUse(%q) = %v, want an error without the text", text, err)
		}
	}
}

func TestParsePublishedPort(t *testing.T) {
	for text, address := range map[string]netip.Addr{
		"8080:80": {}, "8080:80/tcp": {}, "127.0.0.1:8080:80": netip.MustParseAddr("127.0.0.1"), "[::1]:8080:80": netip.IPv6Loopback(),
	} {
		if got, err := jobspec.ParsePublishedPort(text); err != nil || got != (jobspec.PublishedPort{Address: address, HostPort: 8080, Port: 80}) {
			t.Errorf("ParsePublishedPort(%q) = %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "80", ":80", "0:80", "80:65536", "80:80/udp", "localhost:80:80", "::1:80:80", "127.0.0.1::80", "1-2:1-2"} {
		if got, err := jobspec.ParsePublishedPort(text); err == nil {
			t.Errorf("ParsePublishedPort(%q) = %+v, want an error", text, got)
		}
	}
}
