package setting

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/capsync/capsync/internal/text"
)

// TLS is how a client verifies a server and identifies itself. Its files are PEM.
type TLS struct {
	// CAFile replaces the system's authorities.
	CAFile string
	// CertFile and KeyFile go together. They are read for each handshake, so a renewed certificate needs no restart.
	CertFile, KeyFile string
	// ServerName is the name to expect in the server's certificate, if not the address's host.
	ServerName string
	// InsecureSkipVerify has a key only in the consul block.
	InsecureSkipVerify bool
}

// Load reads the files. A fault is an *Error.
func (t TLS) Load() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName, InsecureSkipVerify: t.InsecureSkipVerify}
	if t.CAFile != "" {
		pem, err := text.ReadFile(t.CAFile)
		if err != nil {
			return nil, Errorf("ca_file", "cannot be read: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, Errorf("ca_file", "%s holds no PEM certificate", t.CAFile)
		}
	}
	switch {
	case t.CertFile == "" && t.KeyFile == "":
		return config, nil
	case t.KeyFile == "":
		return nil, Errorf("cert_file", "needs key_file: they go together")
	case t.CertFile == "":
		return nil, Errorf("key_file", "needs cert_file: they go together")
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return t.KeyPair() }
	if _, err := t.KeyPair(); err != nil {
		return nil, Errorf("cert_file", "and key_file are not usable: %w", err)
	}
	return config, nil
}

// KeyPair is tls.LoadX509KeyPair for files however they were saved.
func (t TLS) KeyPair() (*tls.Certificate, error) {
	cert, certErr := text.ReadFile(t.CertFile)
	key, keyErr := text.ReadFile(t.KeyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("load %s and %s: %w", t.CertFile, t.KeyFile, err)
	}
	return &pair, nil
}
