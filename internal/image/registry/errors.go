package registry

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/outbound"
)

// A failure keeps none of its cause, whose text may hold secrets.
type failure struct {
	status int
	down   bool
	text   string
}

func (f *failure) Error() string { return f.text }

// Status returns the HTTP status behind err, or 0.
func Status(err error) int {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.status
	}
	return 0
}

// Down reports whether err means that the registry could not answer, as
// opposed to answering no.
func Down(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.down
}

// explain turns the error of a request into one fit for a user. After a login
// that tried HTTPS and HTTP, err holds both results, so the order matters.
func (r *Repository) explain(err error) error {
	f := &failure{}
	if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		f.text = fmt.Sprintf("has a certificate that this machine does not trust (%v); add its CA with the server's ca-file setting, or to the system's certificates", e.Err)
	} else if e, ok := errors.AsType[*transport.Error](err); ok {
		f.status = e.StatusCode
		f.down = f.status >= 500 || f.status == http.StatusTooManyRequests || f.status == http.StatusRequestTimeout
		f.text = fmt.Sprintf("answered %d %s%s", f.status, http.StatusText(f.status), r.advice(f.status))
	} else if e, ok := errors.AsType[networkError](err); ok && errors.Is(e, outbound.ErrRefused) {
		f.text = "leads to a closed address: " + r.redact(e)
	} else if errors.Is(err, context.DeadlineExceeded) {
		f.down, f.text = true, "did not answer in time"
	} else if e, ok := errors.AsType[networkError](err); ok {
		f.down, f.text = true, "cannot be reached: "+r.redact(e)
	} else {
		f.text = "cannot be used: " + r.redact(err)
	}
	kind := "registry "
	if r.mirror {
		kind = "mirror "
	}
	f.text = kind + r.registry + " " + f.text
	return f
}

func (r *Repository) advice(status int) string {
	anonymous := r.credential == model.Credential{}
	refused := status == http.StatusUnauthorized || status == http.StatusForbidden
	switch {
	case r.mirror:
		return ""
	case refused && anonymous:
		return fmt.Sprintf("; check the image's name and, if it is private, use a registry secret, give the op `authentication` or run `docker login %s`", r.registry)
	case refused:
		return fmt.Sprintf("; check the credentials (the op's `authentication`, a registry secret, or `docker login %s`) and that they may read %s", r.registry, r.path)
	case status == http.StatusNotFound:
		return "; check the image's name and tag"
	case status == http.StatusTooManyRequests && anonymous:
		return "; try again later, or log in for a higher limit"
	case status == http.StatusTooManyRequests, status >= 500:
		return "; try again later"
	}
	return ""
}

func (r *Repository) redact(err error) string {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	// go-containerregistry quotes a token server's answer after a line break.
	text, _, _ := strings.Cut(err.Error(), ":\n")
	text = regexp.MustCompile(`\?[^\s"]+|//[^/\s"]*@`).ReplaceAllString(text, "")
	c := r.credential
	for _, secret := range []string{string(c.Password), string(c.IdentityToken), string(c.RegistryToken)} {
		if secret != "" {
			basic := base64.StdEncoding.EncodeToString([]byte(c.Username + ":" + secret))
			text = strings.NewReplacer(basic, "[redacted]", secret, "[redacted]").Replace(text)
		}
	}
	return text
}
