package guard

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Verdict is the guard's judgement of one instance.
type Verdict string

// The verdicts.
const (
	CapacityVerified     Verdict = "CAPACITY_VERIFIED"
	InsufficientHeadroom Verdict = "INSUFFICIENT_HEADROOM"
	LivenessOnly         Verdict = "LIVENESS_ONLY"
)

// ErrOutOfRange marks a percentage that is NaN, infinite or outside 0..100.
var ErrOutOfRange = errors.New("must be a number from 0 to 100")

// Resource is what is known about an instance when it is judged.
type Resource struct {
	ID                 string
	HealthCheckPassed  bool
	CapacityAwareCheck bool
	// HeadroomPct is nil when there is no figure: unknown is neither 0 nor 100.
	HeadroomPct *float64
}

// Manifest is a verdict, its one-line directive, and a digest that a client
// can recompute. The digest is a checksum, not a proof.
type Manifest struct {
	Verdict   Verdict `json:"verdict"`
	Directive string  `json:"directive"`
	Digest    string  `json:"manifest_digest"`
}

// Evaluate judges a resource against the policy's MinHeadroomPct, the only
// field it reads. To recompute a record's manifest, pass the record's
// threshold there. A figure outside 0..100 gives ErrOutOfRange.
func Evaluate(r Resource, p Policy) (Manifest, error) {
	if !isPct(p.MinHeadroomPct) {
		return Manifest{}, fmt.Errorf("threshold %v for %q: %w", p.MinHeadroomPct, r.ID, ErrOutOfRange)
	}
	if r.HeadroomPct != nil && !isPct(*r.HeadroomPct) {
		return Manifest{}, fmt.Errorf("headroom %v of %q: %w", *r.HeadroomPct, r.ID, ErrOutOfRange)
	}
	return evaluate(r, p.MinHeadroomPct), nil
}

func evaluate(r Resource, threshold float64) Manifest {
	if !r.HealthCheckPassed {
		return manifest(InsufficientHeadroom,
			"HALT: Resource "+r.ID+" failed health check.",
			`{"resource": `+pythonString(r.ID)+`, "status": "UNHEALTHY"}`)
	}
	if !r.CapacityAwareCheck || r.HeadroomPct == nil {
		return manifest(LivenessOnly,
			"WARN: Discovery only checked liveness for "+r.ID+". Rate limit unknown.",
			"LIVENESS_ONLY:"+r.ID)
	}
	h, t := oneDecimal(*r.HeadroomPct), oneDecimal(threshold)
	if *r.HeadroomPct < threshold {
		return manifest(InsufficientHeadroom, "THROTTLE: "+h+"% headroom < "+t+"%.", "LOW_HEADROOM:"+h)
	}
	return manifest(CapacityVerified, "PROCEED: "+h+"% headroom.",
		`{"headroom": "`+h+`", "resource": `+pythonString(r.ID)+`, "threshold": "`+t+`"}`)
}

func manifest(v Verdict, directive, digested string) Manifest {
	sum := sha256.Sum256([]byte(digested))
	return Manifest{Verdict: v, Directive: directive, Digest: hex.EncodeToString(sum[:])}
}

// isPct is false for NaN too, which fails every comparison.
func isPct(v float64) bool { return v >= 0 && v <= 100 }

func oneDecimal(v float64) string {
	if v == 0 {
		return "0.0" // never "-0.0"
	}
	return strconv.FormatFloat(v, 'f', 1, 64)
}

// pythonString quotes s as Python's json.dumps does, which differs from
// encoding/json: all that is not printable ASCII is escaped, and <, > and & are not.
func pythonString(s string) string {
	const plain, escaped = "\"\\\n\r\t\b\f", `"\nrtbf`
	var b strings.Builder
	b.WriteByte('"')
	for _, r := range s {
		switch i := strings.IndexRune(plain, r); {
		case i >= 0:
			b.WriteByte('\\')
			b.WriteByte(escaped[i])
		case r >= ' ' && r <= '~':
			b.WriteRune(r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&b, `\u%04x`, unit)
			}
		}
	}
	b.WriteByte('"')
	return b.String()
}
