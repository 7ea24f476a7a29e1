package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// CA is a throw-away certificate authority.
type CA struct {
	// File holds its certificate as PEM, and Pool holds it parsed.
	File string
	Pool *x509.CertPool
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewCA makes an authority whose files last as long as the test.
func NewCA(t testing.TB) *CA {
	t.Helper()
	ca := &CA{Pool: x509.NewCertPool(), key: Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	self := template("test CA")
	self.IsCA, self.KeyUsage = true, x509.KeyUsageCertSign
	der := Must(x509.CreateCertificate(rand.Reader, self, self, &ca.key.PublicKey, ca.key))
	ca.cert, ca.File = Must(x509.ParseCertificate(der)), writePEM(t, "CERTIFICATE", der)
	ca.Pool.AddCert(ca.cert)
	return ca
}

// Issue signs a certificate, good for a server or a client, for host names and IP addresses.
func (ca *CA) Issue(t testing.TB, commonName string, hosts ...string) (certFile, keyFile string) {
	t.Helper()
	leaf := template(commonName)
	leaf.KeyUsage = x509.KeyUsageDigitalSignature
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	der := Must(x509.CreateCertificate(rand.Reader, leaf, ca.cert, &key.PublicKey, ca.key))
	return writePEM(t, "CERTIFICATE", der), writePEM(t, "EC PRIVATE KEY", Must(x509.MarshalECPrivateKey(key)))
}

func template(commonName string) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: commonName},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		BasicConstraintsValid: true,
	}
}

func writePEM(t testing.TB, kind string, der []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.pem")
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
