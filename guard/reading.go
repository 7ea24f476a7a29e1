package guard

import (
	"fmt"
	"math"
	"time"
)

// MaxQuotas is the most quotas that one reading may hold.
const MaxQuotas = 64

// maxSeconds bounds resets and windows at ten years, well inside a time.Duration.
const maxSeconds = 10 * 365 * 24 * 3600

// Units with a meaning to the guard. Any other lower-case word, such as
// "input_tokens", is a unit too.
const (
	// UnitRequests is the unit that a probe spends one of.
	UnitRequests = "requests"
	// UnitTokens is the sum of UnitInput and UnitOutput. UnitCached is input that costs money, but no rate.
	UnitTokens = "tokens"
	UnitInput  = "input_tokens"
	UnitOutput = "output_tokens"
	UnitCached = "cached_input_tokens"
	UnitUSD    = "usd"
	// UnitConcurrency and UnitUtilization are levels, not allowances.
	UnitConcurrency = "concurrency"
	UnitUtilization = "utilization"
)

// Quota is one limit of an instance and what is left of it.
type Quota struct {
	// Name is unique within a reading, and the same from one reading to the next.
	Name      string  `json:"name"`
	Unit      string  `json:"unit,omitempty"`
	Limit     float64 `json:"limit"`
	Remaining float64 `json:"remaining"`
	// Queued is how many calls wait beyond the limit, where a server of slots says so.
	Queued float64 `json:"queued,omitempty"`
	// ResetS counts from the time of the reading.
	ResetS *float64 `json:"reset_s,omitempty"`
	// WindowS is the length of the quota's window, which is not a reset.
	WindowS *float64 `json:"window_s,omitempty"`
	// SeenWindowS is the guard's estimate of a window that is not stated, where it gives weights.
	SeenWindowS *float64 `json:"seen_window_s,omitempty"`
	// BurnPerS is the guard's estimate, net of refill. Probes leave it nil.
	BurnPerS *float64 `json:"burn_per_s,omitempty"`
	// OtherResource marks the quota of a part of the service, such as GitHub's search. Its unit
	// is that part's name. It binds only a need that names it, and is no part of the headroom.
	OtherResource bool `json:"other_resource,omitempty"`
	// Evidence is set, to EvidenceLearned, only for a limit that nobody has stated.
	Evidence Evidence `json:"evidence,omitempty"`
}

// Validate says why the quota's figures can't be used, if they can't.
func (q Quota) Validate() error {
	switch {
	case !(q.Limit > 0) || math.IsInf(q.Limit, 0):
		return fmt.Errorf("quota %q: limit %v is not a positive number", q.Name, q.Limit)
	case !(q.Remaining >= 0) || math.IsInf(q.Remaining, 0):
		return fmt.Errorf("quota %q: remainder %v is not a number of zero or more", q.Name, q.Remaining)
	case !isSeconds(q.ResetS):
		return fmt.Errorf("quota %q: reset %v is not a time from now to ten years on", q.Name, *q.ResetS)
	case !isSeconds(q.SeenWindowS):
		return fmt.Errorf("quota %q: seen window %v is not a time of up to ten years", q.Name, *q.SeenWindowS)
	case !isSeconds(q.WindowS):
		return fmt.Errorf("quota %q: window %v is not a time of up to ten years", q.Name, *q.WindowS)
	}
	return nil
}

// HeadroomPct is the share of a valid quota that remains, at most 100.
func (q Quota) HeadroomPct() float64 {
	if q.Remaining >= q.Limit {
		return 100
	}
	// Multiplying first keeps 29 of 100 at exactly 29.
	if scaled := 100 * q.Remaining; !math.IsInf(scaled, 0) {
		return min(scaled/q.Limit, 100)
	}
	return q.Remaining / q.Limit * 100
}

// State is what a probe learned.
type State string

// The states of a reading.
const (
	Measured  State = "measured"
	Throttled State = "throttled"
	Unknown   State = "unknown"
)

// Reading is what one answer said of an instance's quotas.
type Reading struct {
	State State
	// At is when the answer arrived, or the probe gave up.
	At time.Time
	// SentAt, if it is known, is when the request was sent.
	SentAt time.Time
	// Reported is true for the answer to somebody else's request. That is no
	// probe, and its figures are those of SentAt, however late they come.
	Reported bool
	// Quotas holds at least one quota when the state is Measured. It need not hold them all.
	Quotas []Quota
	// Status is the answer's HTTP status, or 0 if it had none.
	Status int
	// ResetS is how long a Throttled instance said to wait.
	ResetS *float64
	// Unavailable is true when a refusal is the instance's own, as a 503 is, and not its quota's.
	Unavailable bool
	// Answered is true when the application replied with success, figure or not.
	Answered bool
	// Reason and Detail say why the state is Unknown: a stable code, and one
	// sentence for a person. Neither holds a secret.
	Reason Reason
	Detail string
	// Tier and Receipt come from a verified receipt.
	Tier    string
	Receipt string
}

// Validate says why the reading can't be used, if it can't.
func (r Reading) Validate() error {
	switch {
	case r.State != Measured && r.State != Throttled && r.State != Unknown:
		return fmt.Errorf("state %q is not measured, throttled or unknown", r.State)
	case r.State == Measured && len(r.Quotas) == 0:
		return fmt.Errorf("a %s reading has no quota", r.State)
	case len(r.Quotas) > MaxQuotas:
		return fmt.Errorf("%d quotas are more than the limit of %d", len(r.Quotas), MaxQuotas)
	case !isSeconds(r.ResetS):
		return fmt.Errorf("reset %v is not a time from now to ten years on", *r.ResetS)
	}
	for _, q := range r.Quotas {
		if err := q.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// Sent orders readings: the later request saw the later state.
func (r Reading) Sent() time.Time {
	if r.SentAt.IsZero() || r.SentAt.After(r.At) {
		return r.At
	}
	return r.SentAt
}

// Held is the time of the figures, from which their resets count.
func (r Reading) Held() time.Time {
	if r.Reported {
		return r.Sent()
	}
	return r.At
}

// Source is the kind of evidence that it is.
func (r Reading) Source() Evidence {
	if r.Reported {
		return EvidenceReport
	}
	return EvidenceProbe
}

// Served reports whether the request got through.
func (r Reading) Served() bool { return r.State == Measured || r.State == Unknown && r.Answered }

// Binding is the index of the quota with the least headroom, or -1 if there
// is none. Among equals it is the one that resets last.
func Binding(quotas []Quota) int {
	best := -1
	for i, q := range quotas {
		if q.OtherResource || q.Evidence == EvidenceLearned {
			continue
		}
		if best < 0 {
			best = i
			continue
		}
		h, least := q.HeadroomPct(), quotas[best].HeadroomPct()
		if h < least || h == least && valueOr(q.ResetS, -1) > valueOr(quotas[best].ResetS, -1) {
			best = i
		}
	}
	return best
}

// HeadroomPct is the smallest headroom of the reading's quotas, 0 while
// throttled, and nil when unknown.
func (r Reading) HeadroomPct() *float64 {
	if r.State == Throttled {
		return new(0.0)
	}
	if i := Binding(r.Quotas); r.State == Measured && i >= 0 {
		return new(r.Quotas[i].HeadroomPct())
	}
	return nil
}

// Reset is the seconds until a throttled instance said it serves again, or
// until a measured one's binding quota resets. It is nil when not stated.
func (r Reading) Reset() *float64 {
	if r.State == Throttled {
		return r.ResetS
	}
	if i := Binding(r.Quotas); r.State == Measured && i >= 0 {
		return r.Quotas[i].ResetS
	}
	return nil
}

func isSeconds(s *float64) bool { return s == nil || *s >= 0 && *s <= maxSeconds }

func valueOr(v *float64, otherwise float64) float64 {
	if v == nil {
		return otherwise
	}
	return *v
}
