package config

import (
	"os"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

func TestTheAPIsCertificateMayHaveAByteOrderMark(t *testing.T) {
	cert, key := testbed.NewCA(t).Issue(t, "api", "127.0.0.1")
	for _, path := range []string{cert, key} {
		if err := os.WriteFile(path, append([]byte("\uFEFF"), testbed.Must(os.ReadFile(path))...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	config, err := API{CertFile: cert, KeyFile: key}.TLSConfig()
	if err != nil {
		t.Fatal(err)
	}
	if name := testbed.Must(config.GetCertificate(nil)).Leaf.Subject.CommonName; name != "api" {
		t.Errorf("it serves the certificate of %q", name)
	}
}
