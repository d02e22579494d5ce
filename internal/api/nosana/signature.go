package nosana

import (
	"crypto/ed25519"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mr-tron/base58"
)

// maxBase58 is the longest text of a signature. Decoding takes quadratic time.
const maxBase58 = 88

// CheckKey explains what is wrong with an owner's key.
func CheckKey(key string) error {
	_, err := parseKey(key)
	return err
}

// parseKey does not repeat the text, which may be a private key given by mistake.
func parseKey(text string) (ed25519.PublicKey, error) {
	switch key := decodeBase58(text); {
	case len(key) == ed25519.PrivateKeySize:
		return nil, errors.New("that is as long as a private key; give the wallet's address, which is its public key")
	case len(key) != ed25519.PublicKeySize:
		return nil, errors.New("a key is a wallet's address: 32 bytes in base58, which take up to 44 characters")
	case slices.Max(key) == 0:
		return nil, errors.New("anyone can sign for the address that is all ones; give a wallet's")
	default:
		return key, nil
	}
}

func decodeBase58(text string) []byte {
	if len(text) > maxBase58 {
		return nil
	}
	data, _ := base58.Decode(text) // nil fails every check of the length
	return data
}

// A signedHeader is Nosana's MESSAGE:SIGNATURE[:UNIX_MS].
type signedHeader struct {
	// job and expires are set if the message is "job=ID expires=UNIX_MS".
	job     string
	expires time.Time
	// stamp is zero if the header has no time. It is not signed, so it proves nothing.
	stamp time.Time
}

// verify returns what a header says, if one of the keys has signed it.
func verify(header string, keys []ed25519.PublicKey) (h signedHeader, err error) {
	parts := strings.SplitN(header, ":", 3)
	if len(parts) < 2 || parts[0] == "" {
		return h, errors.New("a signed header is MESSAGE:SIGNATURE, perhaps with :UNIX_MS")
	}
	message, signature := parts[0], decodeBase58(parts[1])
	if !slices.ContainsFunc(keys, func(key ed25519.PublicKey) bool { return ed25519.Verify(key, []byte(message), signature) }) {
		return h, errors.New("the header is not signed by a key in the server's --nosana-owner-key")
	}
	if len(parts) == 3 && parts[2] != "" {
		if h.stamp, err = parseMillis(parts[2]); err != nil {
			return h, errors.New("the header's time is not in Unix milliseconds")
		}
	}
	// A message that was meant to be narrow must never pass as one that is not.
	if binding, bound := strings.CutPrefix(message, "job="); bound {
		job, expiry, _ := strings.Cut(binding, " expires=")
		if h.expires, err = parseMillis(expiry); err != nil || job == "" {
			return h, errors.New(`the message must be exactly "job=ID expires=UNIX_MS"`)
		}
		h.job = job
	}
	return h, nil
}

func parseMillis(text string) (time.Time, error) {
	millis, err := strconv.ParseUint(text, 10, 53)
	return time.UnixMilli(int64(millis)), err
}
