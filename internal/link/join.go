package link

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/model"
)

// ServerName is in the certificate that a server shows to nodes, whatever its address.
const ServerName = "link.berth.invalid"

// A Registrar makes machines members of the cluster. Keys are public keys and,
// like certificates, in DER.
type Registrar interface {
	// Join returns a new node's certificate. It may be repeated with the same key.
	Join(ctx context.Context, request JoinRequest) ([]byte, error)
	// Certify returns a member's next certificate, or ErrRevoked.
	Certify(ctx context.Context, name string, key []byte) ([]byte, error)
}

// A JoinRequest is a machine's application.
type JoinRequest struct {
	Secret model.Secret
	Name   string
	Key    []byte
	Pool   string
	Labels map[string]string
	// From is the machine's address, which the server fills in.
	From string `json:"-"`
}

// Fingerprint identifies a key or a certificate by its DER.
func Fingerprint(der []byte) string {
	sum := sha256.Sum256(der)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// An Invitation is all that a machine needs in order to join.
type Invitation struct {
	Secret model.Secret
	// Authority is the Fingerprint of the cluster's root certificate.
	Authority string
	Addresses []string
}

const invitationPrefix = "berthjoin_"

// Token returns the invitation as one word, which no shell treats specially.
func (i Invitation) Token() model.Secret {
	text := strings.Join(append([]string{string(i.Secret), i.Authority}, i.Addresses...), " ")
	return model.Secret(invitationPrefix + base64.RawURLEncoding.EncodeToString([]byte(checksum(text)+" "+text)))
}

// ParseInvitation reads a token, even one that a terminal or a mail has folded.
func ParseInvitation(token model.Secret) (Invitation, error) {
	encoded, ours := strings.CutPrefix(strings.Join(strings.Fields(string(token)), ""), invitationPrefix)
	if !ours {
		return Invitation{}, errors.New("that is not a join token, which starts with " + invitationPrefix + "; `berth node token` on the server prints one")
	}
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	sum, text, _ := strings.Cut(string(decoded), " ")
	fields := strings.Fields(text)
	if err != nil || sum != checksum(text) || len(fields) < 3 {
		return Invitation{}, errors.New("the join token is cut short or mistyped; copy it again")
	}
	return Invitation{Secret: model.Secret(fields[0]), Authority: fields[1], Addresses: fields[2:]}, nil
}

func checksum(text string) string {
	return strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(text))), 36)
}
