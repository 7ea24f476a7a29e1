package counts

import (
	"slices"

	"github.com/capsync/capsync/internal/quota"
)

// Shared gives a copy of the counts that some peers hold, to store in data_dir. A daemon that
// leaves them carries on from it, and one that joins them again adds only what it has spent since.
func Shared(all map[string]quota.Count) map[string]quota.Count {
	shared := make(map[string]quota.Count, len(all))
	for name, c := range all {
		if c.Own = new(0.0); len(c.Spent) > 0 {
			shared[name] = c
		}
	}
	return shared
}

// Own gives the part of the counts that no peers hold.
func Own(all map[string]quota.Count) map[string]quota.Count {
	own := map[string]quota.Count{}
	for name, c := range all {
		if c.Own != nil {
			c.Spent, c.Own = latest(c.Spent, *c.Own), nil
			if len(c.Spent) == 0 {
				continue
			}
		}
		own[name] = c
	}
	return own
}

// latest is the last of some spends, up to an amount.
func latest(spent []quota.Spend, amount float64) (last []quota.Spend) {
	for _, s := range slices.Backward(spent) {
		if s.Amount = min(s.Amount, amount); s.Amount > 0 {
			last = append(last, s)
			amount -= s.Amount
		}
	}
	slices.Reverse(last)
	return last
}
