package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/node/nsthread"
)

// ListenInside listens in the network of another process. So a test can be the
// server of a task that it has started, and see both ends of a connection.
func ListenInside(pid, port int) (listener net.Listener, err error) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	err = nsthread.Do(func() (err error) {
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.ListenTCP("tcp4", &net.TCPAddr{Port: port})
		}
		return err
	})
	return listener, err
}

// SelfSigned returns a certificate for these host names and its key, as PEM.
func SelfSigned(expiry time.Time, names ...string) (certificate, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{DNSNames: names, NotBefore: expiry.AddDate(-1, 0, 0), NotAfter: expiry}
	template.Subject.CommonName = "operator " + rand.Text()
	if certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private); err != nil {
		return nil, nil, err
	}
	key, err = x509.MarshalPKCS8PrivateKey(private)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), err
}
