package probe

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/capsync/capsync/internal/setting"
)

// Validate joins an error for each fault, which names its block and key. It reads the files that c names.
func (c Config) Validate() error {
	_, err := New(c)
	return err
}

// validation collects the faults of a Config while it is compiled.
type validation struct{ faults []error }

// top stands for the probe block itself, where a fault is in no inner block.
const top = ""

func (v *validation) check(ok bool, at, key, format string, args ...any) {
	if !ok {
		v.faults = append(v.faults, &setting.Error{Block: at, Key: key, Problem: fmt.Errorf(format, args...)})
	}
}

func (v *validation) kind(c Config) kind {
	mapped := c.kind() == KindJSON || c.kind() == KindPrometheus
	v.check(mapped || len(c.Quotas) == 0, top, "", "quota blocks are for json and prometheus probes")
	v.check(c.kind() == KindReceipt || c.JWKSFile == "", top, "jwks_file", "is for receipt probes")
	v.check(c.kind() == KindHeaders || c.method() != http.MethodHead, top, "method", "must not be HEAD: a %s probe reads the body", c.kind())
	switch c.kind() {
	case KindHeaders:
		return headersKind{}
	case KindJSON:
		return newJSONKind(v, c)
	case KindPrometheus:
		return newPrometheusKind(v, c)
	case KindReceipt:
		return newReceiptKind(v, c)
	}
	v.check(false, top, "", "%q is not a kind of probe: use headers, json, prometheus or receipt", c.Kind)
	return nil
}

func (v *validation) request(c Config) {
	v.check(httpguts.ValidHeaderFieldName(c.method()) && c.method() != http.MethodConnect, top, "method", "must be an HTTP method such as GET, HEAD or POST")
	v.check(c.Timeout >= 0, top, "timeout", "must be positive")
	for _, status := range c.ThrottledStatus {
		v.check(status >= 200 && status <= 599, top, "throttled_status", "has %d, which is not a status from 200 to 599", status)
	}
	v.check(c.ThrottledBody == "" || c.method() != http.MethodHead, top, "throttled_body", "cannot match: the answer to HEAD has no body")
	v.overridable(c, top, Instance{Scheme: c.Scheme, Port: c.Port, Path: c.Path, Headers: c.Headers, Limit: c.Limit})
	for _, in := range c.Instances {
		at := setting.BlockName("instance", in.ID)
		v.check(in.ID != "", at, "", "needs an id or a glob as its label")
		v.overridable(c, at, in)
	}
}

// overridable checks the keys that the probe block and instance blocks share.
func (v *validation) overridable(c Config, at string, in Instance) {
	v.check(setting.IsWeb(strings.ToLower(in.Scheme)), at, "scheme", "must be http or https")
	v.check(in.Port >= 0 && in.Port <= maxPort, at, "port", "must be from 1 to %d", maxPort)
	if in.Path != "" {
		_, err := parsePath(in.Path)
		v.check(err == nil, at, "path", "%v", err)
	}
	v.check(len(in.Headers) == 0 || len(c.AllowedHosts)+len(in.AllowedHosts) > 0, at, "headers",
		"needs allowed_hosts, or whoever registers an instance would be sent them")
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(in.Headers)) {
		if !httpguts.ValidHeaderFieldName(name) {
			v.check(false, at, "headers", "has a name that is not a valid header name")
			continue
		}
		canonical := http.CanonicalHeaderKey(name)
		v.check(!seen[canonical], at, "headers", "has %s twice", canonical)
		seen[canonical] = true
		v.check(httpguts.ValidHeaderFieldValue(strings.TrimSpace(in.Headers[name])), at, "headers", "has a line break or control character in the value of %s", name)
	}
	for _, name := range slices.Sorted(maps.Keys(in.Limit)) {
		replaces := func(q QuotaSpec) bool { return at != top && slug(q.Name) == slug(name) && scientific(q.Limit).ok }
		v.check(c.kind() == KindHeaders || slices.ContainsFunc(c.Quotas, replaces), at, "limit", "of %q is for a headers probe, or for an instance block, where it replaces the number in the quota block of that name", name)
		v.check(in.Limit[name] > 0 && !math.IsInf(in.Limit[name], 0), at, "limit", "of %q must be a number above zero", name)
	}
}

func (v *validation) allowedHosts(at string, entries []string) setting.Hosts {
	hosts, err := setting.ParseHosts(entries)
	v.check(err == nil, at, "allowed_hosts", "%v", err)
	return hosts
}

func (v *validation) tls(c Config) *tls.Config {
	at, t := "tls", c.TLS
	v.check(t == TLS{} || !strings.EqualFold(c.Scheme, "http"), at, "", `has no effect with scheme = "http"`)
	config, err := t.Load()
	if fault, ok := errors.AsType[*setting.Error](err); ok {
		v.check(false, at, fault.Key, "%v", fault.Problem)
		return nil
	}
	config.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	return config
}
