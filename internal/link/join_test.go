package link_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

func TestTokenReadsWholeOrNotAtAll(t *testing.T) {
	want := link.Invitation{Secret: "id.SECRET", Authority: link.Fingerprint([]byte("root")), Addresses: []string{"[2001:db8::1]:8443", "berth.example:443"}}
	token := string(want.Token())
	for _, typed := range []string{token, " " + token + "\r\n", token[:40] + "\n  " + token[40:]} {
		got, err := link.ParseInvitation(model.Secret(typed))
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%q: %v (-want +got):\n%s", typed, err, diff)
		}
	}
	for i := range len(token) - 1 {
		for _, damaged := range []string{token[:i], token[:i] + token[i+1:]} {
			if _, err := link.ParseInvitation(model.Secret(damaged)); err == nil || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("%q gives %v", damaged, err)
			}
		}
	}
}
