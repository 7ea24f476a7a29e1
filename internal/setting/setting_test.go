package setting_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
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

func TestAddressesAsPeopleWriteThem(t *testing.T) {
	for address, want := range map[string]string{
		"api.test\r\n":            " api.test 0",
		"::1":                     " ::1 0",
		"[::1]:8500":              " ::1 8500",
		"HTTPS://api.test:1/v1":   "https api.test 1",
		"api.test/?next=http://a": " api.test 0",
		"":                        "is not a host, host:port or a URL",
		"a:1,b:2":                 "is not a host, host:port or a URL",
		"me:hunter2":              "is not a host, host:port or a URL",
		"api.test:0":              "must have a port from 1 to 65535, or none",
		"api.test:65536":          "must have a port from 1 to 65535, or none",
		"a:99999999999999999999":  "must have a port from 1 to 65535, or none",
	} {
		u, port, err := setting.ParseAddress(address)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s %s %d", u.Scheme, u.Hostname(), port)
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", address, got, want)
		}
	}
}
