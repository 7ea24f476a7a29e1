package core

import (
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

// maxKept is how many readings and outcomes a Calls keeps.
const maxKept = 8

// Calls sums the reports of one instance, in memory that doesn't grow with their number. The zero value is empty.
type Calls struct {
	quota.Tally
	// readings and outcomes are the latest, in the order of their arrival.
	readings []guard.Reading
	outcomes []outcome
	// used is what all say that they used, and ungranted what those without a grant cost. The last of those was sent at SentAt.
	used, ungranted guard.Amounts
	SentAt          time.Time
	// granted is set if it is one call that had a grant.
	granted quota.Call
}

type outcome struct {
	health granting.Health
	sentAt time.Time
}

// Add takes a call that had no grant, at its instance's prices. One that was refused has used nothing.
func (c *Calls) Add(call granting.Call, prices guard.Amounts) {
	if prices[guard.UnitRequests] > 0 && call.Health() == granting.Served {
		call.Used = call.Cost(nil, true)
	}
	call.Used = call.Used.Spends(prices)
	if c.add(call); call.Open {
		return
	}
	if _, said := call.Used[guard.UnitRequests]; !said && call.Health() != granting.Refused {
		if c.ungranted == nil {
			c.ungranted = guard.Amounts{}
		}
		c.ungranted[guard.UnitRequests]++
	}
	c.ungranted, c.SentAt = sum(c.ungranted, call.Used), timetable.Latest(c.SentAt, call.Reading.Sent())
}

func (c *Calls) add(call granting.Call) {
	r, health := call.Reading, call.Health()
	// An error says nothing of a quota.
	if r.State != guard.Unknown || r.Answered {
		c.readings = thin(append(c.readings, r))
	}
	if call.Open {
		return
	}
	c.Requests++
	switch {
	case health == granting.Refused && !r.Answered:
		c.Refused++
	case health == granting.Failed:
		c.Failed++
	}
	c.used = sum(c.used, call.Used)
	c.outcomes = append(c.outcomes[max(0, len(c.outcomes)+1-maxKept):], outcome{health, r.Sent()})
}

// sum is Plus, for up to as many units as quotas can count: reports may name any.
func sum(a, more guard.Amounts) guard.Amounts {
	for unit, n := range more {
		if a == nil {
			a = guard.Amounts{}
		}
		if _, known := a[unit]; known || len(a) < guard.MaxQuotas {
			a[unit] += n
		}
	}
	return a
}

// thin lets go of the oldest reading beyond maxKept, but keeps the lowest: a late one must not hide it.
func thin(readings []guard.Reading) []guard.Reading {
	if len(readings) <= maxKept {
		return readings
	}
	lowest, least := -1, 100.0
	for i, r := range readings {
		if h := r.HeadroomPct(); h != nil && *h <= least {
			lowest, least = i, *h
		}
	}
	oldest := -1
	for i, r := range readings {
		if i != lowest && (oldest < 0 || r.Sent().Before(readings[oldest].Sent())) {
			oldest = i
		}
	}
	return slices.Delete(readings, oldest, oldest+1)
}
