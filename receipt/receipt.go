// Package receipt signs and verifies headroom receipts: an instance's own
// statement, as a JWS, of what remains of its quotas. A Go service mounts
// Handler to issue them, and whoever holds its public keys can check one.
package receipt

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/capsync/capsync/guard"
)

const (
	// Type is the typ header of every receipt.
	Type = "headroom-receipt+jwt"
	// skew is how far the signer's clock may be from the verifier's.
	skew = 30 * time.Second
	// DefaultTTL is the life of a receipt whose signer states none.
	DefaultTTL = time.Minute
	// MaxBytes is the size of the largest receipt.
	MaxBytes = 1 << 20
)

// maxLabelLength bounds a tier and the name and unit of a quota.
const maxLabelLength = 128

// Claims is what a receipt states.
type Claims struct {
	// Subject is the instance's id, or node/id.
	Subject  string
	IssuedAt time.Time
	Expiry   time.Time
	// Nonce repeats the verifier's, and so shows that the receipt is fresh.
	Nonce string
	// Tier is optional.
	Tier string
	// Quotas holds 1 to guard.MaxQuotas quotas. Their burn rates are left out.
	Quotas []guard.Quota
}

// payload is Claims on the wire. Its pointers tell a missing figure from a zero.
type payload struct {
	Subject  string      `json:"sub"`
	IssuedAt *float64    `json:"iat"`
	Expiry   *float64    `json:"exp"`
	Nonce    string      `json:"nonce"`
	Tier     string      `json:"tier,omitempty"`
	Quotas   []wireQuota `json:"quotas"`
}

type wireQuota struct {
	Name      string   `json:"name"`
	Unit      string   `json:"unit,omitempty"`
	Limit     float64  `json:"limit"`
	Remaining *float64 `json:"remaining"`
	ResetS    *float64 `json:"reset_s,omitempty"`
	WindowS   *float64 `json:"window_s,omitempty"`
}

// MarshalJSON gives the claims as a receipt holds them.
func (c Claims) MarshalJSON() ([]byte, error) {
	p := payload{
		Subject: c.Subject, Nonce: c.Nonce, Tier: c.Tier,
		IssuedAt: new(float64(c.IssuedAt.Unix())), Expiry: new(float64(c.Expiry.Unix())),
	}
	for _, q := range c.Quotas {
		p.Quotas = append(p.Quotas, wireQuota{q.Name, q.Unit, q.Limit, &q.Remaining, q.ResetS, q.WindowS})
	}
	return json.Marshal(p)
}

// parseClaims reads a payload. Its errors quote none of it.
func parseClaims(data []byte) (Claims, error) {
	var p payload
	if err := json.Unmarshal(data, &p); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return Claims{}, fmt.Errorf("%s has the wrong type", wrong.Field)
		}
		return Claims{}, errors.New("the payload is not a JSON object")
	}
	c := Claims{Subject: p.Subject, Nonce: p.Nonce, Tier: p.Tier, IssuedAt: epoch(p.IssuedAt), Expiry: epoch(p.Expiry)}
	for i, q := range p.Quotas {
		if q.Remaining == nil {
			return Claims{}, fmt.Errorf("quota %d has no remaining", i+1)
		}
		c.Quotas = append(c.Quotas, guard.Quota{
			Name: q.Name, Unit: q.Unit, Limit: q.Limit, Remaining: max(0, *q.Remaining), ResetS: q.ResetS, WindowS: q.WindowS,
		})
	}
	return c, c.validate()
}

// epoch gives the zero time for what is not epoch seconds, such as milliseconds.
func epoch(seconds *float64) time.Time {
	const firstMilliseconds = 1e11
	if seconds == nil || *seconds < 0 || *seconds >= firstMilliseconds {
		return time.Time{}
	}
	whole, fraction := math.Modf(*seconds)
	return time.Unix(int64(whole), int64(fraction*1e9)).UTC()
}

func (c Claims) validate() error {
	switch {
	case c.Subject == "":
		return errors.New("sub is missing")
	case c.IssuedAt.IsZero() || c.Expiry.IsZero():
		return errors.New("iat and exp must both be epoch seconds")
	case !isLabel(c.Tier):
		return fmt.Errorf("tier must be printable and at most %d bytes", maxLabelLength)
	case len(c.Quotas) == 0 || len(c.Quotas) > guard.MaxQuotas:
		return fmt.Errorf("there must be 1 to %d quotas, not %d", guard.MaxQuotas, len(c.Quotas))
	}
	seen := make(map[string]bool, len(c.Quotas))
	for i, q := range c.Quotas {
		if q.Name == "" || seen[q.Name] || !isLabel(q.Name) || !isLabel(q.Unit) {
			return fmt.Errorf("quota %d needs a name of its own; name and unit must be printable and at most %d bytes", i+1, maxLabelLength)
		}
		if q.Validate() != nil {
			return fmt.Errorf("quota %d needs a limit above zero, a remainder of zero or more, and times within ten years", i+1)
		}
		seen[q.Name] = true
	}
	return nil
}

func isLabel(s string) bool {
	return len(s) <= maxLabelLength && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}
