package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/text"
)

const (
	// clientTimeout outlasts the daemon's own, whose error says more.
	clientTimeout  = 40 * time.Second
	maxAnswerBytes = 256 << 20
)

// clientFlags say how to reach a daemon. A setting's own flag beats
// --config, which beats the environment.
type clientFlags struct{ address, config, tokenFile, caFile string }

func (f *clientFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.address, "address", "", "the daemon's `host:port` or URL (default $CAPSYNC_ADDR, else "+config.Default().API.Listen+")")
	flags.StringVar(&f.config, "config", "", "take the address, token and certificate from the daemon's config `file`")
	flags.StringVar(&f.tokenFile, "token-file", "", "read the API token from this `file` (default: the token in $CAPSYNC_TOKEN)")
	flags.StringVar(&f.caFile, "ca-file", "", "use TLS, and trust the certificates in this `file` (default $CAPSYNC_CA_FILE)")
}

// apiClient talks to one daemon.
type apiClient struct {
	base  string
	token string
	http  *http.Client
}

func (f *clientFlags) client() (*apiClient, error) {
	c, err := f.connect()
	if err != nil {
		return nil, usageError(err)
	}
	return c, nil
}

func (f *clientFlags) connect() (*apiClient, error) {
	listener := config.Default().API
	address := cmp.Or(os.Getenv("CAPSYNC_ADDR"), listener.Listen)
	if f.config != "" {
		cfg, err := config.LoadShared(f.config)
		if err != nil {
			return nil, err
		}
		listener, address = cfg.API, cfg.API.Listen
	}
	trust, err := f.trust(listener)
	if err != nil {
		return nil, err
	}
	c := &apiClient{http: &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust},
		Timeout:       clientTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if c.base, err = baseURL(cmp.Or(f.address, address), trust != nil); err != nil {
		return nil, err
	}
	c.token, err = f.token(listener)
	return c, err
}

// trust is nil when nothing says that the daemon uses TLS.
func (f *clientFlags) trust(listener config.API) (*tls.Config, error) {
	file := cmp.Or(f.caFile, listener.CertFile, os.Getenv("CAPSYNC_CA_FILE"))
	if file == "" {
		return nil, nil
	}
	data, err := text.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the certificates to trust: %w", err)
	}
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	if !trust.RootCAs.AppendCertsFromPEM(data) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	if file == listener.CertFile && f.address == "" {
		// The daemon's own certificate is trusted, and seldom names the address it binds.
		trust.ServerName = firstName(data)
	}
	return trust, nil
}

// firstName is a name that the first certificate of a PEM file is good for.
func firstName(data []byte) string {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		switch cert, err := x509.ParseCertificate(block.Bytes); {
		case err != nil:
		case len(cert.DNSNames) > 0:
			return strings.Replace(cert.DNSNames[0], "*", "capsync", 1)
		case len(cert.IPAddresses) > 0:
			return cert.IPAddresses[0].String()
		}
	}
	return ""
}

func (f *clientFlags) token(listener config.API) (string, error) {
	if f.tokenFile != "" {
		listener = config.API{TokenFile: f.tokenFile}
	}
	if source := listener.TokenSource(); source != nil {
		return source()
	}
	token := strings.TrimSpace(os.Getenv("CAPSYNC_TOKEN"))
	if token != text.Clean(token) {
		return "", errors.New("CAPSYNC_TOKEN has a line break or another control character in it")
	}
	return token, nil
}

// baseURL takes an address as a person or a listen setting gives it.
func baseURL(address string, useTLS bool) (string, error) {
	full := strings.TrimSpace(address)
	if !strings.Contains(full, "://") {
		scheme := "http://"
		if useTLS {
			scheme = "https://"
		}
		full = scheme + full
	}
	u, err := url.Parse(full)
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("the daemon's address must be host:port, or an http or https URL with no password or query")
	}
	host, port := u.Hostname(), u.Port()
	if port == "" && !strings.Contains(address, "://") {
		_, port, _ = net.SplitHostPort(config.Default().API.Listen)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1" // a daemon that listens everywhere listens here
	}
	if port != "" {
		u.Host = net.JoinHostPort(host, port)
	}
	return u.Scheme + "://" + u.Host + strings.TrimRight(u.EscapedPath(), "/"), nil
}

// call gives the body of a successful answer.
func (c *apiClient) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(err)
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	if err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", c.base, err)
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, c.refusal(resp.StatusCode, answer)
	}
	return answer, nil
}

func (c *apiClient) unreachable(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("can't trust %s: %s\nGive its authority with --ca-file, and use a name that its certificate has", c.base, text.Clean(err.Error()))
	}
	return fmt.Errorf("no daemon answers at %s: %s\nStart one with 'capsync run', or say where it listens with --address or --config", c.base, text.Clean(err.Error()))
}

func (c *apiClient) refusal(status int, answer []byte) error {
	var failure api.Failure
	if json.Unmarshal(answer, &failure) != nil || failure.Error == "" {
		if status == http.StatusBadRequest && bytes.Contains(answer, []byte("HTTPS")) {
			return fmt.Errorf("%s uses TLS: begin the address with https://", c.base)
		}
		return fmt.Errorf("%s answered %d %s, and does not look like capsync", c.base, status, http.StatusText(status))
	}
	err := errors.New(text.Clean(failure.Error))
	switch status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		return usageError(err)
	case http.StatusUnauthorized:
		return fmt.Errorf("%s needs its API token, and got none or a wrong one: set CAPSYNC_TOKEN, --token-file or --config", c.base)
	}
	return err
}

// notCapsync is the error for a successful answer of the wrong shape.
func (c *apiClient) notCapsync() error {
	return fmt.Errorf("%s answered, but not with capsync's JSON: check the address", c.base)
}

// printAnswer prints the daemon's own JSON, so that fields newer than this
// binary stay in it.
func printAnswer(w io.Writer, answer []byte, oneLine bool) error {
	var out bytes.Buffer
	var err error
	if answer = bytes.TrimSpace(answer); oneLine {
		err = json.Compact(&out, answer)
	} else {
		err = json.Indent(&out, answer, "", "  ")
	}
	if err == nil {
		_, err = w.Write(append(text.CleanJSON(out.Bytes()), '\n'))
	}
	return err
}
