package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/setting"
	"github.com/capsync/capsync/internal/text"
)

// clientFlags say how to reach a daemon. A setting's own flag beats
// --config, which beats the environment.
type clientFlags struct{ address, config, tokenFile, caFile string }

func (f *clientFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.address, "address", "", "the daemon's `host:port` or URL (default $CAPSYNC_ADDR, else "+config.Default().API.Listen+")")
	flags.StringVar(&f.config, "config", "", "take the address, token and certificate from the daemon's config `file` or folder")
	flags.StringVar(&f.tokenFile, "token-file", "", "read the API token from this `file` (default: the token in $CAPSYNC_TOKEN)")
	flags.StringVar(&f.caFile, "ca-file", "", "use TLS, and trust the certificates in this `file` (default $CAPSYNC_CA_FILE)")
}

// client does no network I/O, so what fails here is bad usage.
func (f *clientFlags) client() (*client.Client, error) {
	cfg, err := loadSharedConfig(f.config)
	if err != nil {
		return nil, err
	}
	address := cfg.API.Listen
	if f.config == "" {
		address = cmp.Or(os.Getenv("CAPSYNC_ADDR"), address)
	}
	trust, badTrust := f.trust(cfg.API)
	token, badToken := f.token(cfg.API)
	c, err := client.New(client.Config{Address: cmp.Or(f.address, address), Token: token, TLS: trust})
	return c, usageError(cmp.Or(badTrust, badToken, err))
}

// trust is nil when nothing says that the daemon uses TLS.
func (f *clientFlags) trust(listener config.API) (*tls.Config, error) {
	file := cmp.Or(f.caFile, listener.CertFile, os.Getenv("CAPSYNC_CA_FILE"))
	if file == "" {
		return nil, nil
	}
	trust, err := setting.TLS{CAFile: file}.Load()
	if err != nil {
		return nil, fmt.Errorf("read the certificates to trust: %w", err)
	}
	if file == listener.CertFile && f.address == "" {
		// The daemon's own certificate is trusted, and seldom names the address it binds.
		trust.ServerName = firstName(file)
	}
	return trust, nil
}

// firstName is a name that the first certificate of a PEM file is good for.
func firstName(file string) string {
	data, _ := text.ReadFile(file) // with no name, the handshake says what is wrong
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

// advise adds to an error of the client what to do about it on the command line.
func advise(c *client.Client, err error) error {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w\nGive its authority with --ca-file, and use a name that its certificate has", err)
	}
	if errors.Is(err, client.ErrUnreachable) {
		return fmt.Errorf("%w\nStart one with 'capsync run', or say where it listens with --address or --config", err)
	}
	if failure, ok := errors.AsType[*client.Failure](err); ok {
		switch failure.StatusCode {
		case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
			return usageError(err)
		case http.StatusUnauthorized:
			return fmt.Errorf("%s needs its API token, and got none or a wrong one: set CAPSYNC_TOKEN, --token-file or --config", c.URL())
		}
	}
	return err
}
