package outbound

import (
	"net/url"
	"strings"
)

// Redact drops a URL's user, password, query and fragment, for use in a message.
// Note that the error from an http.Client is a *url.Error, which holds the query.
func Redact(rawURL string) string {
	u, err := url.Parse(rawURL)
	// Without a host, "user:password@name" parses as a scheme and a path.
	if err != nil || u.Host == "" && strings.Contains(rawURL, "@") {
		return "(a malformed URL)"
	}
	return (&url.URL{Scheme: u.Scheme, Opaque: u.Opaque, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}
