package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/internal/setting"
)

// API is the daemon's own listener.
type API struct {
	Listen string
	// At most one of Token and TokenFile is set.
	Token, TokenFile  string
	CertFile, KeyFile string
}

// TokenSource is nil if there is no token. A token file is read at each call, so that it can be rotated.
func (a API) TokenSource() func() (string, error) {
	switch {
	case a.TokenFile != "":
		return func() (string, error) { return readValue(a.TokenFile) }
	case a.Token != "":
		return func() (string, error) { return a.Token, nil }
	}
	return nil
}

// TLSConfig is nil for plain HTTP. The certificate is read for each
// connection, and the last good one serves while a renewal is half written.
func (a API) TLSConfig() (*tls.Config, error) {
	if a.CertFile == "" {
		return nil, nil
	}
	var last atomic.Pointer[tls.Certificate]
	load := func() error {
		cert, err := setting.TLS{CertFile: a.CertFile, KeyFile: a.KeyFile}.KeyPair()
		if err != nil {
			return setting.Errorf("tls", "has a certificate or key that is not usable: %w", err)
		}
		last.Store(cert)
		return nil
	}
	if err := load(); err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			_ = load()
			return last.Load(), nil
		},
	}, nil
}

// ListenOn sets the address, which may have an http or https scheme. Without a token it must be loopback.
func (a *API) ListenOn(address string) error {
	bare := strings.TrimSuffix(strings.TrimSpace(address), "/")
	scheme, rest, _ := strings.Cut(bare, "://")
	secure := strings.EqualFold(scheme, "https")
	if secure || strings.EqualFold(scheme, "http") {
		bare = rest
	}
	switch host, ok := hostOf(bare); {
	case !ok:
		return fmt.Errorf(`%q is not a host and a port, such as "127.0.0.1:9585" or "[::1]:9585"`, address)
	case secure && a.CertFile == "":
		return errors.New("https needs a tls block in the api block")
	case !setting.IsLoopback(host) && a.TokenSource() == nil:
		return fmt.Errorf("%q is not loopback, so it needs a bearer token: set token or token_file in an api block, or listen on 127.0.0.1", address)
	}
	a.Listen = bare
	return nil
}

func (d *decoder) api(block *hcl.Block, a *API) {
	at, sound := d.body(block.Body, keys{
		"token":      into(&a.Token, str),
		"token_file": into(&a.TokenFile, d.path),
	}, blocks{"tls": {decode: func(b *hcl.Block) {
		_, sound := d.body(b.Body, keys{"cert_file": into(&a.CertFile, d.path), "key_file": into(&a.KeyFile, d.path)}, nil)
		if sound && (a.CertFile == "" || a.KeyFile == "") {
			d.failf(b.DefRange, "tls needs cert_file and key_file")
		}
	}}})
	if !sound {
		return
	}
	_, err := a.TLSConfig()
	d.check(block, at, errors.Join(err, a.checkToken(at)))
}

func (a API) checkToken(at places) error {
	key := "token"
	switch {
	case at.has("token") && at.has("token_file"):
		return setting.Errorf("token", "and token_file are both set: keep one")
	case at.has("token_file"):
		key = "token_file"
	case !at.has("token"):
		return nil
	}
	token := ""
	if source := a.TokenSource(); source != nil {
		var err error
		if token, err = source(); err != nil {
			return setting.Errorf(key, "cannot be read: %w", err)
		}
	}
	// An empty variable must not quietly open the API.
	if token = strings.TrimSpace(token); token == "" || strings.Contains(token, "\n") {
		return setting.Errorf(key, "must give one line of text that is not empty")
	}
	return nil
}
