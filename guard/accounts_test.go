package guard_test

import (
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
)

// counted is a policy with no probe, and 100 requests an hour.
func counted() *guard.Policy {
	p := guard.DefaultPolicy()
	p.NoProbe, p.Quotas = true, []guard.DeclaredQuota{{Name: "requests", Unit: "requests", Limit: 100, Window: time.Hour}}
	return &p
}

func sharer(id string, p *guard.Policy) guard.Instance {
	return guard.Instance{Key: guard.Key{ID: id}, Live: true, Owned: true, Policy: p, SharedQuota: "org"}
}

func room(p *guard.Pool, now time.Time) (requests float64) {
	for _, g := range p.Place(guard.Task{Need: guard.Amounts{"requests": handedLimit}, Split: true}, nil, now).Grants {
		requests += g.Amount["requests"]
	}
	return requests
}

func TestASharerJoinsInTheViewThatLeavesAnotherUncovered(t *testing.T) {
	pool, policy := guard.NewPool("api"), counted()
	pool.Sync([]guard.Instance{sharer("a", policy)}, epoch)
	pool.Spend(guard.Key{ID: "a"}, guard.Amounts{"requests": 40}, epoch, epoch)
	pool.Sync([]guard.Instance{sharer("a", nil), sharer("b", policy)}, epoch)
	if got := room(pool, epoch); got != 50 {
		t.Errorf("there is room for %v, want 50", got)
	}
}

func TestASharerWithEvidenceOfItsOwnLeavesTheOthersTheirCount(t *testing.T) {
	var accounts guard.Accounts
	api, signed, receipts := accounts.NewPool("", "api"), accounts.NewPool("", "signed"), guard.DefaultPolicy()
	receipts.OwnEvidence = true
	api.Sync([]guard.Instance{sharer("a", counted())}, epoch)
	signed.Sync([]guard.Instance{sharer("s", &receipts)}, epoch)
	if got := room(api, epoch); got != 90 {
		t.Errorf("there is room for %v, want 90", got)
	}
	api.Sync(nil, epoch)
	if got := room(signed, epoch); got != 0 {
		t.Errorf("a count that nothing declares has room for %v", got)
	}
}

func TestADaemonAsksASharerOfItsOwn(t *testing.T) {
	pool, policy := guard.NewPool("api"), guard.DefaultPolicy()
	view := []guard.Instance{sharer("a", &policy), sharer("b", &policy)}
	for _, own := range []int{1, 0} {
		view[own].Owned, view[1-own].Owned = true, false
		pool.Sync(view, epoch)
		if _, asked, _ := pool.Account(view[0].Key).Asked(); asked != view[own].Key {
			t.Errorf("it owns %v and asks %v", view[own].Key, asked)
		}
	}
}

// A report is dated outside the loop, so it can be a moment newer than the decision that follows it.
func TestARefusalRevivesNoOldFigure(t *testing.T) {
	pool, policy := guard.NewPool("api"), guard.DefaultPolicy()
	in := sharer("a", &policy)
	in.Record = &guard.Record{
		Routing: guard.Withhold, Rank: guard.RankShort, Evidence: guard.EvidenceProbe,
		Quotas: []guard.Quota{{Name: "requests", Unit: "requests", Limit: 100, Remaining: 5, BurnPerS: new(1.0)}},
	}
	pool.Sync([]guard.Instance{in}, epoch)
	pool.Observe(in.Key, guard.Reading{State: guard.Throttled, Reported: true, At: epoch.Add(time.Microsecond)})
	if changes := pool.Decide(epoch); len(changes) != 1 || changes[0].Record.Rank != guard.RankThrottled || len(changes[0].Record.Quotas) > 0 {
		t.Errorf("got %+v, want a refusal and no figure", changes)
	}
}
