package etcd

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/capsync/capsync/internal/setting"
)

const (
	defaultPort     = "2379"
	defaultLeaseTTL = 10 * time.Second
	minLeaseTTL     = 2 * time.Second
)

// Config says how to reach an etcd cluster.
type Config struct {
	// Endpoints are each a host, host:port, or an http or https URL. None means 127.0.0.1:2379.
	Endpoints []string
	// Username and Password go together.
	Username string
	Password string
	// TLS, if not nil, makes every connection use TLS. So does an https endpoint.
	TLS *TLS
	// LeaseTTL is how long a dead daemon keeps its services, in whole seconds. Zero means 10 s.
	LeaseTTL time.Duration
	// DryRun writes nothing, joins nothing, and owns every service.
	DryRun bool
}

// TLS secures the connections.
type TLS = setting.TLS

// Validate says what is wrong with the settings, if anything. It reads the TLS files.
func (c Config) Validate() error {
	switch {
	case (c.Username == "") != (c.Password == ""):
		return setting.Errorf("username", "and password go together: set both or neither")
	case c.LeaseTTL != 0 && (c.LeaseTTL < minLeaseTTL || c.LeaseTTL%time.Second != 0):
		return setting.Errorf("lease_ttl", "is %v: it must be whole seconds, at least %v", c.LeaseTTL, minLeaseTTL)
	}
	if _, err := c.urls(); err != nil {
		return err
	}
	_, err := c.tlsConfig()
	return err
}

func (c Config) leaseTTL() time.Duration { return cmp.Or(c.LeaseTTL, defaultLeaseTTL) }

// urls gives the endpoints as scheme://host:port, all with one scheme: the
// client picks its transport from the first alone.
func (c Config) urls() ([]string, error) {
	endpoints := c.Endpoints
	if len(endpoints) == 0 {
		endpoints = []string{"127.0.0.1"}
	}
	var hosts []string
	secure, plain := c.TLS != nil, false
	for _, endpoint := range endpoints {
		u, err := parseEndpoint(endpoint)
		if err != nil {
			return nil, err
		}
		secure, plain = secure || u.Scheme == "https", plain || u.Scheme == "http"
		hosts = append(hosts, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)))
	}
	if secure && plain {
		return nil, setting.Errorf("endpoints", "has one that begins http:// but another, or the tls block, asks for TLS: use https:// or no scheme")
	}
	scheme := "http://"
	if secure {
		scheme = "https://"
	}
	for i := range hosts {
		hosts[i] = scheme + hosts[i]
	}
	return hosts, nil
}

func parseEndpoint(endpoint string) (*url.URL, error) {
	if strings.Contains(endpoint, "@") {
		return nil, setting.Errorf("endpoints", "has one with a user name or a password: use the username and password settings")
	}
	u, _, err := setting.ParseAddress(endpoint)
	if err != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || !setting.IsWeb(u.Scheme) {
		return nil, setting.Errorf("endpoints", "has %q, which is not host:port or an http or https URL, such as 127.0.0.1:2379", endpoint)
	}
	return u, nil
}

// tlsConfig reads the files. With no TLS settings it gives nil.
func (c Config) tlsConfig() (*tls.Config, error) {
	if c.TLS == nil {
		return nil, nil
	}
	return c.TLS.Load()
}
