package api

import (
	"fmt"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

// BudgetWords is a budget as the page and `capsync status` show it, with all outside text cleaned.
type BudgetWords struct {
	Name       string    `json:"name"`
	Left       string    `json:"left"`
	LeftPct    float64   `json:"left_pct"`
	ReservePct float64   `json:"reserve_pct"`
	Renews     string    `json:"renews"`
	RenewsAt   time.Time `json:"renews_at,omitzero"`
}

// DescribeBudgets describes the limit budgets that have the least left.
func DescribeBudgets(budgets []client.Budget, limit int, now time.Time) (all []BudgetWords) {
	leftPct := func(b client.Budget) float64 {
		return guard.Quota{Limit: b.Limit, Remaining: b.Remaining}.HeadroomPct()
	}
	for _, b := range gravest(budgets, limit, func(b client.Budget) int { return -int(leftPct(b)) }) {
		words := BudgetWords{
			Name: budgetOwner(b), Left: text.Clean(fmt.Sprintf("%s of %s %s left", text.Amount(b.Remaining), text.Amount(b.Limit), b.Name)),
			LeftPct: leftPct(b), ReservePct: 100 * b.Reserve / b.Limit, Renews: "renews in " + text.Span(b.RenewsAt.Sub(now)), RenewsAt: b.RenewsAt,
		}
		if b.RenewsAt.IsZero() {
			words.Renews = "nothing is spent"
		} else if b.Gradual {
			words.Renews = "renews by degrees, and in full in " + text.Span(b.RenewsAt.Sub(now))
		}
		all = append(all, words)
	}
	return all
}

func budgetOwner(b client.Budget) string {
	if b.ResourceID == "" {
		return text.Clean(b.Service)
	}
	return text.Clean(guard.Key{Node: b.Node, ID: b.ResourceID}.String() + " of " + b.Service)
}

// budgets has one series for the budgets that its labels don't tell apart: that of the one with the least left.
func (out scrape) budgets(all []client.Budget, perInstance bool) {
	least := map[[4]string]client.Budget{}
	for _, b := range all {
		if !perInstance {
			b.Node, b.ResourceID = "", ""
		}
		labels := [4]string{b.Service, b.Name, b.Node, b.ResourceID}
		if other, ok := least[labels]; !ok || b.Remaining/b.Limit < other.Remaining/other.Limit {
			least[labels] = b
		}
	}
	names := []string{"service", "quota", "node", "resource_id"}
	if !perInstance {
		names = names[:2]
	}
	limit := out.gauge("capsync_budget_limit", "A budget's limit, in its own unit.", names...)
	remaining := out.gauge("capsync_budget_remaining", "What is left of a budget.", names...)
	reserve := out.gauge("capsync_budget_reserve", "The part of a budget that only callers of reserve_priority are granted.", names...)
	window := out.gauge("capsync_budget_window_seconds", "The length of a budget's window.", names...)
	renews := out.gauge("capsync_budget_renewal_timestamp_seconds", "When all that is spent of a budget will have come back.", names...)
	for key, b := range least {
		labels := limit.labels(key[:len(names)]...)
		limit.send(b.Limit, labels)
		remaining.send(b.Remaining, labels)
		reserve.send(b.Reserve, labels)
		window.send(b.WindowS, labels)
		if !b.RenewsAt.IsZero() {
			renews.send(float64(b.RenewsAt.Unix()), labels)
		}
	}
}
