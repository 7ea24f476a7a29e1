package setting_test

import (
	"bytes"
	"crypto/tls"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/setting"
	"github.com/capsync/capsync/internal/testbed"
)

func TestABackslashEscapesOnlyInAServiceGlob(t *testing.T) {
	for _, c := range []struct {
		glob, name        string
		service, instance bool
	}{
		{`a\*`, `a*`, true, false},
		{`a\*`, `a\b`, false, true},
		{`a\b`, `ab`, true, false},
		{`a\b`, `a\b`, false, true},
		{`?/*`, `é/[x]`, true, true},
	} {
		if service, instance := setting.MatchService(c.glob, c.name), setting.MatchInstance(c.glob, c.name); service != c.service || instance != c.instance {
			t.Errorf("%s on %s: service %v, instance %v", c.glob, c.name, service, instance)
		}
	}
}

func TestAnInstanceGlobMatchesAsItsRegexpDoes(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(1, 2)), []rune(`aé\*?`)
	word := func() string {
		var b strings.Builder
		for range random.IntN(6) {
			b.WriteRune(letters[random.IntN(len(letters))])
		}
		return b.String()
	}
	wildcards := strings.NewReplacer("*", ".*", "?", ".", `\`, `\\`)
	for range 1000 {
		glob := word()
		model := regexp.MustCompile("^" + wildcards.Replace(glob) + "$")
		for range 100 {
			if id := word(); setting.MatchInstance(glob, id) != model.MatchString(id) {
				t.Fatalf("%s on %s: want %v", glob, id, model.MatchString(id))
			}
		}
	}
}

func TestARenewedCertificateIsUsedForTheNextHandshake(t *testing.T) {
	ca := testbed.NewCA(t)
	certFile, keyFile := ca.Issue(t, "old")
	config, err := setting.TLS{CAFile: ca.File, CertFile: certFile, KeyFile: keyFile}.Load()
	if err != nil {
		t.Fatal(err)
	}
	newCert, newKey := ca.Issue(t, "new")
	want := testbed.Must(tls.LoadX509KeyPair(newCert, newKey))
	for from, to := range map[string]string{newCert: certFile, newKey: keyFile} {
		if err := os.Rename(from, to); err != nil {
			t.Fatal(err)
		}
	}
	if got := testbed.Must(config.GetClientCertificate(nil)); !bytes.Equal(got.Certificate[0], want.Certificate[0]) {
		t.Error("the old certificate is still in use")
	}
}
