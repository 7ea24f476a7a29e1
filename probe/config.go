package probe

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/capsync/capsync/internal/setting"
)

// The kinds of probe.
const (
	KindHeaders    = "headers"
	KindJSON       = "json"
	KindPrometheus = "prometheus"
	KindReceipt    = "receipt"
)

// defaultTimeout bounds a probe whose Config sets none.
const defaultTimeout = 2 * time.Second

// Config is one probe block and its instance blocks. Each field is the config
// key of the same name, and the zero value is a headers probe of "/".
type Config struct {
	Kind string
	// Scheme is http or https. Empty means https on port 443 or where the registration says TLS, else http.
	Scheme string
	// Port, if set, replaces the registered one.
	Port   int
	Method string
	// Path starts with a slash and may hold a query.
	Path    string
	Body    string
	Timeout time.Duration
	// Headers go only to AllowedHosts: names, "*.suffix", addresses or CIDR
	// ranges. All but a range may carry a port.
	Headers        map[string]string
	AllowedHosts   []string
	AllowLinkLocal bool
	TLS            TLS
	// Proxy is "http://host:port", or "env" for HTTPS_PROXY, HTTP_PROXY and NO_PROXY. Empty means none.
	Proxy string

	// ThrottledStatus lists further statuses that mean a refusal.
	ThrottledStatus []int
	// ThrottledBody is text that marks an error's body as a refusal, in any letter case.
	ThrottledBody string
	// Limit gives, by quota name or unit, the limits that a headers probe is not sent.
	Limit map[string]float64
	// Quotas says where a json or prometheus probe finds its figures.
	Quotas []QuotaSpec
	// JWKSFile holds the public keys of a receipt probe. It is read again when it changes.
	JWKSFile string

	// Instances adjusts the probe for some instances. The first match wins.
	Instances []Instance
}

// TLS is how an https probe verifies an instance and identifies itself.
type TLS = setting.TLS

// QuotaSpec says where one quota's figures are. Each figure is a plain
// number, or else a gjson path (json) or a series selector (prometheus). Two
// of Limit, Remaining and Used are needed.
type QuotaSpec struct {
	Name string
	// Unit is inferred from Name when empty.
	Unit      string
	Limit     string
	Remaining string
	Used      string
	Reset     string
	// Aggregate is for a figure that matches several values, each paired with the limit that has its
	// labels. It is sum; min or max, of the remainder or the use; or worst, for the least headroom.
	Aggregate string
}

// Instance adjusts a probe for the instances whose id matches a glob. Headers
// and Limit are laid over the probe's; the rest replaces it where set.
type Instance struct {
	// ID is a glob, in which * matches any text and ? one character.
	ID string
	// Scheme, if set, is http or https. The config file sets it from an endpoint's URL.
	Scheme  string
	Port    int
	Path    string
	Body    string
	Headers map[string]string
	Limit   map[string]float64
	// AllowedHosts keeps this block's headers from the hosts of the others.
	AllowedHosts []string
}

// SpendsQuota reports whether the probe is a request like any client's, and so needs a budget.
func (c Config) SpendsQuota() bool { return c.kind() == KindHeaders }

// MayBeBilled reports whether the method is neither GET nor HEAD.
func (c Config) MayBeBilled() bool {
	return c.method() != http.MethodGet && c.method() != http.MethodHead
}

func (c Config) kind() string { return cmp.Or(c.Kind, KindHeaders) }

func (c Config) timeout() time.Duration { return cmp.Or(c.Timeout, defaultTimeout) }

func (c Config) method() string { return cmp.Or(strings.ToUpper(c.Method), http.MethodGet) }
