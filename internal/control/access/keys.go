package access

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/berth/berth/internal/model"
)

const (
	defaultCertificateLife = 365 * 24 * time.Hour
	maxKeyFile             = 16 << 10
	minRSABits             = 2048
)

// CreateCertificate has the cluster's authority sign a public key, given as PKIX DER,
// for a principal. It returns the certificate as DER. Without a lifetime that lasts a year.
func (s *Service) CreateCertificate(ctx context.Context, by Caller, t Terms, publicKey []byte) (Credential, []byte, error) {
	t.Lifetime = cmp.Or(t.Lifetime, defaultCertificateLife)
	c, err := s.draft(by, model.CredentialCertificate, t)
	if err != nil {
		return c, nil, err
	}
	der, err := s.Authority.PrincipalCertificate(t.Principal, publicKey, c.ExpiresAt)
	if err != nil {
		return c, nil, model.Refuse(model.ErrInvalid, err)
	}
	c.Fingerprint = Fingerprint(der)
	if c, err = s.add(ctx, by, c); err != nil {
		return c, nil, err
	}
	return c, der, nil
}

// AddSSHKey gives a principal the public key in a file such as id_ed25519.pub. Adding
// it again renews it. Without a name it gets the key's comment.
func (s *Service) AddSSHKey(ctx context.Context, by Caller, t Terms, file []byte) (Credential, error) {
	key, comment, err := parseSSHKey(file)
	if err != nil {
		return Credential{}, model.Refuse(model.ErrInvalid, err)
	}
	t.Name = cmp.Or(t.Name, strings.ToValidUTF8(comment[:min(len(comment), maxLabel)], ""))
	c, err := s.draft(by, model.CredentialSSHKey, t)
	if err != nil {
		return c, err
	}
	c.Fingerprint, c.PublicKey = Fingerprint(key.Marshal()), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
	return s.add(ctx, by, c)
}

// parseSSHKey quotes nothing of the file, which may be a private key.
func parseSSHKey(file []byte) (ssh.PublicKey, string, error) {
	if len(file) > maxKeyFile {
		return nil, "", fmt.Errorf("an ssh public key has at most %s", model.FormatBytes(maxKeyFile))
	}
	key, comment, options, rest, err := ssh.ParseAuthorizedKey(bytes.TrimPrefix(file, []byte("\uFEFF")))
	if err != nil {
		return nil, "", errors.New("that is not an ssh public key; give a file such as ~/.ssh/id_ed25519.pub")
	}
	_, _, _, _, noMore := ssh.ParseAuthorizedKey(rest)
	_, isCertificate := key.(*ssh.Certificate)
	switch {
	case noMore == nil:
		return nil, "", errors.New("the file has several keys; add them one at a time")
	case len(options) > 0:
		return nil, "", errors.New("the key has options before it, which Berth would not enforce; take them off")
	case isCertificate:
		return nil, "", errors.New("that is an ssh certificate; give the plain public key")
	case weak(key):
		return nil, "", fmt.Errorf("DSA keys, and RSA keys of under %d bits, are too weak; make one with `ssh-keygen -t ed25519`", minRSABits)
	}
	return key, comment, nil
}

func weak(key ssh.PublicKey) bool {
	if plain, ok := key.(ssh.CryptoPublicKey); ok {
		if r, ok := plain.CryptoPublicKey().(*rsa.PublicKey); ok {
			return r.N.BitLen() < minRSABits
		}
	}
	return key.Type() == "ssh-dss"
}
