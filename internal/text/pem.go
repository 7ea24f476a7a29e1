package text

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
)

// readPEM is ReadFile for certificates and keys.
func readPEM(path string) ([]byte, error) {
	data, err := ReadFile(path)
	if err == nil && !bytes.Contains(data, []byte("-----BEGIN ")) {
		err = fmt.Errorf("%s is not a PEM file", path)
	}
	return data, err
}

// ReadKeyPair is tls.LoadX509KeyPair for files however they were saved.
func ReadKeyPair(certFile, keyFile string) (*tls.Certificate, error) {
	cert, certErr := readPEM(certFile)
	key, keyErr := readPEM(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("load %s and %s: %w", certFile, keyFile, err)
	}
	return &pair, nil
}
