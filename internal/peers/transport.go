package peers

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/text"
)

const (
	// idleTimeout is below the API's, so that no request meets a closing connection.
	idleTimeout = 30 * time.Second
	// The granter's API has few places for connections that do nothing, and all its peers share them.
	maxIdleEach, maxIdle = 64, 256
)

var errNotAllowed = errors.New("its address is not in the allowed_hosts of peers, so nothing is sent to it")

// transport is the one way to a peer: with the token, only to an allowed address, and through no proxy.
type transport struct {
	*http.Transport
	peers *config.Peers
	api   config.API
}

func newTransport(cfg *config.Config) *transport {
	t := &transport{peers: cfg.Peers, api: cfg.API}
	t.Transport = &http.Transport{DialTLSContext: t.dialTLS, IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: maxIdleEach, MaxIdleConns: maxIdle}
	return t
}

func (t *transport) url(address string) string {
	if t.api.CertFile != "" {
		return "https://" + address
	}
	return "http://" + address
}

// RoundTrip reads the token each time, as the API does, so that it can be rotated.
func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if !t.peers.Admits(r.URL.Host) {
		return nil, errNotAllowed
	}
	r = r.Clone(r.Context())
	r.Header.Set(api.ForwardedHeader, "1")
	if source := t.api.TokenSource(); source != nil {
		token, err := source()
		if err != nil {
			return nil, fmt.Errorf("read the API token: %w", err)
		}
		r.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	}
	return t.Transport.RoundTrip(r)
}

func (t *transport) dialTLS(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address) // the dialer says what is wrong with a bad one
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: idleTimeout}, Config: &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: host,
		// verify does all that this skips.
		InsecureSkipVerify: true,
		VerifyConnection:   func(s tls.ConnectionState) error { return t.verify(host, s.PeerCertificates) },
	}}
	return dialer.DialContext(ctx, network, address)
}

// verify trusts this daemon's own certificate under any name. Another must name the host, and come from
// an authority in cert_file, in $CAPSYNC_CA_FILE or of the system. The files are read each time, so that they can be renewed.
func (t *transport) verify(host string, chain []*x509.Certificate) error {
	own, err := text.ReadFile(t.api.CertFile)
	if err != nil {
		return err
	}
	if leaf, _ := pem.Decode(own); leaf != nil && bytes.Equal(leaf.Bytes, chain[0].Raw) {
		return nil
	}
	options := x509.VerifyOptions{DNSName: host, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(own)
	if file := os.Getenv("CAPSYNC_CA_FILE"); file != "" {
		authorities, err := text.ReadFile(file)
		if err != nil {
			return err
		}
		options.Roots.AppendCertsFromPEM(authorities)
	}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	if _, err = chain[0].Verify(options); errors.As(err, new(x509.UnknownAuthorityError)) {
		options.Roots = nil // the system's, which are slow to load
		_, err = chain[0].Verify(options)
	}
	if err != nil {
		err = fmt.Errorf("%w: it must name the host that the peer advertises, and its authority be in cert_file or $CAPSYNC_CA_FILE", err)
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
