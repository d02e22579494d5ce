package outbound

import (
	"errors"
	"testing"
)

// This only asks for the verdict, and connects to nothing.
func TestRegistryMayHaveAnyAddressButALinkLocalOne(t *testing.T) {
	p, err := New(Config{Allow: []string{"169.254.9.0/24"}})
	if err != nil {
		t.Fatal(err)
	}
	for address, refused := range map[string]bool{
		"127.0.0.1:5000": false, "10.1.2.3:443": false, "[fd00::1]:443": false, "192.0.2.1:443": false, "169.254.9.9:443": false,
		"169.254.7.7:443": true, "[::ffff:169.254.7.7]:443": true, "[fe80::1%lo]:443": true, "[64:ff9b::a9fe:707]:443": true,
	} {
		if err := p.checkHomeDial("tcp", address, nil); errors.Is(err, ErrRefused) != refused {
			t.Errorf("%s: %v, want refused = %v", address, err, refused)
		}
	}
}
