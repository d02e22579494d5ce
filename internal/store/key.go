package store

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

const keySize = 32

// loadKey unseals the data key with the key file, and makes both on first use.
func (s *Store) loadKey(ctx context.Context, keyFile string) error {
	var sealed []byte
	if err := s.writer.QueryRowContext(ctx, `SELECT data_key FROM cluster`).Scan(&sealed); err != nil {
		return err
	}
	master, err := os.ReadFile(keyFile)
	if errors.Is(err, fs.ErrNotExist) && sealed == nil {
		master = newKey()
		err = blob.WriteFile(keyFile, func(w io.Writer) error {
			_, err := w.Write(master)
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("its key file is needed: %w; copy it from another server of the cluster, or from where you keep it", err)
	}
	wrapper, err := newSealer(master)
	if err != nil {
		return fmt.Errorf("%s is not a key file, which has %d bytes; copy it again, as a binary file: %w", keyFile, keySize, err)
	}
	if sealed == nil {
		sealed = wrapper.Seal(nil, nil, newKey(), nil)
		if _, err := s.writer.ExecContext(ctx, `UPDATE cluster SET data_key = $1`, sealed); err != nil {
			return err
		}
	}
	key, err := wrapper.Open(nil, nil, sealed, nil)
	if err != nil {
		return fmt.Errorf("%s is not the key file that it was made with; restore that file, or copy it from another server of the cluster", keyFile)
	}
	s.sealer, err = newSealer(key)
	return err
}

// seal binds data to a label, so that one record cannot stand in for another.
func (s *Store) seal(label string, data []byte) []byte {
	return s.sealer.Seal(nil, nil, data, []byte(label))
}

// Key returns one of the cluster's own keys, which create makes on first use.
func (s *Store) Key(ctx context.Context, name string, create func() ([]byte, error)) ([]byte, error) {
	const read = `SELECT sealed FROM keys WHERE name = $1`
	label := "key/" + name
	key, err := unsealed[[]byte](ctx, s, label, read, name)
	if !errors.Is(err, model.ErrNotFound) {
		return key, err
	}
	if key, err = create(); err == nil {
		key, err = json.Marshal(key)
	}
	if err == nil {
		_, err = s.writer.ExecContext(ctx, `INSERT INTO keys (name, sealed) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name, s.seal(label, key))
	}
	if err != nil {
		return nil, fmt.Errorf("make the key %s: %w", name, err)
	}
	return unsealed[[]byte](ctx, s, label, read, name)
}

func newKey() []byte {
	key := make([]byte, keySize)
	rand.Read(key)
	return key
}

func newSealer(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
