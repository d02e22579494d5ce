package nosana

import (
	"crypto/ed25519"
	"strings"
	"testing"

	"github.com/mr-tron/base58"
	"pgregory.net/rapid"
)

// The key of 32 bytes 0x01, and what Nosana's library makes with it.
const (
	vectorAddress = "AKnL4NNf3DGWZJS6cPknBuEGnVsV4A4m5tgebLHaRSZ9"
	vectorHeader  = "hello:5WDUHsBjpuAEf7MZaZ21RHTDQufVZ81hjPjZGsoVzMpre5fj3KiDT3y9U27LMgMdrZEJwfUkP9z7Md2DFuqsV1aF"
)

func TestAnyChangeToASignedHeaderIsRefused(t *testing.T) {
	key, err := parseKey(vectorAddress)
	if err != nil {
		t.Fatal(err)
	}
	keys := []ed25519.PublicKey{key}
	if _, err := verify(vectorHeader, keys); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		at := rapid.IntRange(0, len(vectorHeader)-1).Draw(t, "at")
		changed := vectorHeader[:at] + rapid.StringN(0, 3, -1).Draw(t, "text") + vectorHeader[at+1:]
		if _, err := verify(changed, keys); err == nil && !strings.HasPrefix(changed+":", vectorHeader+":") {
			t.Fatalf("%q is accepted", changed)
		}
	})
}

func TestBadKeyIsExplainedAndNotRepeated(t *testing.T) {
	private := base58.Encode(ed25519.NewKeyFromSeed([]byte(strings.Repeat("\x01", ed25519.SeedSize))))
	for key, want := range map[string]string{
		private: "private key", vectorAddress[:30]: "32 bytes", "0OIl": "base58", strings.Repeat("1", 32): "anyone can sign",
	} {
		if err := CheckKey(key); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key) {
			t.Errorf("CheckKey(%q) = %v, want a word of %q", key, err, want)
		}
	}
}
