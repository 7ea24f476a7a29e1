package probe

import (
	"crypto/sha256"
	"fmt"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
)

// Fingerprint stands for a probe: where it goes, what it sends, and how its answer is read.
// It is a hash, so it holds no secret in the clear. Compare it with ==, and don't store it.
type Fingerprint struct{ sum [sha256.Size]byte }

// Fingerprint is equal for two endpoints that would get the very same probe, of one Prober or of two.
// Loopback addresses on different nodes differ, and so do the receipt probes of different instances.
// It is zero for an endpoint that may not be probed, which is a copy of no other.
func (e *Endpoint) Fingerprint() Fingerprint { return e.fingerprint }

func (e *Endpoint) fingerprintOf(t Target) Fingerprint {
	var owner guard.Key
	switch {
	case e.prober.cfg.kind() == KindReceipt:
		owner = t.Key
	case setting.IsLoopback(e.url.Hostname()):
		owner.Node = t.Node
	}
	return Fingerprint{sha256.Sum256(fmt.Appendf(e.settings.digest.sum[:], "%#v %s", owner, e.url))}
}

// digestOf covers every field of cfg but those that only choose or admit the address and the path.
func digestOf(cfg Config, s *settings) Fingerprint {
	cfg.Kind, cfg.Method, cfg.Body, cfg.Headers, cfg.Limit = cfg.kind(), cfg.method(), s.body, s.headers, s.limits
	cfg.Scheme, cfg.Port, cfg.Path, cfg.AllowedHosts, cfg.Instances = "", 0, "", nil, nil
	return Fingerprint{sha256.Sum256(fmt.Appendf(nil, "%#v", cfg))}
}
