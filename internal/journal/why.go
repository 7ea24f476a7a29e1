package journal

import (
	"fmt"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/text"
)

// explain is the change to a record, with all that was known when it was decided.
func explain(r guard.Record, in *quota.Instance, now time.Time) client.Change {
	c := client.Change{
		At: now.UTC(), Service: r.Service, Node: r.Node, ResourceID: r.ResourceID, To: r.Routing, Reason: r.Reason, Directive: r.Directive,
		HeadroomPct: r.HeadroomPct, ThresholdPct: r.ThresholdPct, Evidence: r.Evidence,
	}
	var facts []string
	f, _ := in.Refusal(now)
	if f != nil && r.HeadroomPct != nil {
		c.Status, c.Evidence = f.Status, f.Source
		refusal, wait := "refused", " and no stated wait"
		if f.Stated {
			c.WaitS = new(f.Until.Sub(f.At).Round(time.Millisecond).Seconds())
			wait = " and a wait of " + text.Span(f.Until.Sub(f.At))
		}
		if f.Status != 0 {
			refusal += fmt.Sprint(" with status ", f.Status)
		}
		facts = append(facts, refusal+wait)
	} else if r.HeadroomPct != nil {
		facts = append(facts, fmt.Sprintf("%.1f%% headroom, needs %.1f%%", *r.HeadroomPct, r.ThresholdPct))
	}
	// A count that has room says nothing of a refusal.
	if i := guard.Binding(r.Quotas); i >= 0 && (f == nil || r.Quotas[i].HeadroomPct() < r.ThresholdPct) {
		c.Quota = new(r.Quotas[i])
		left := fmt.Sprintf("%s of %s %s left", text.Amount(c.Quota.Remaining), text.Amount(c.Quota.Limit), c.Quota.Name)
		if c.Quota.ResetS != nil {
			left += ", reset in " + text.Span(limiter.Seconds(*c.Quota.ResetS))
		}
		facts = append(facts, left)
	}
	switch o := in.Override(now); {
	case r.Reason == guard.ReasonUnhealthy:
		c.Why = r.Reason.Text()
	case o != nil:
		c.Override, c.Why = o, o.Credit()+", until "+o.Until.Format(time.RFC3339)
	case len(facts) > 0:
		c.Why = strings.Join(facts, "; ") + "; by " + string(c.Evidence)
	case r.Detail != "":
		c.Why = r.Detail
	default:
		c.Why = r.UnknownReason.Text()
	}
	return c
}
