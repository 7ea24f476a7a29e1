package granting

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
)

// Ticket is the grant that a reservation holds. The id of a reservation of one
// grant ends in it, so that it still means something to a daemon that never saw it made.
type Ticket struct {
	Service string        `json:"s"`
	Node    string        `json:"n,omitempty"`
	ID      string        `json:"i"`
	Amount  guard.Amounts `json:"a"`
	// AtMS is when it was granted, and ForMS for how long.
	AtMS  int64 `json:"t"`
	ForMS int64 `json:"f"`
	// USD is what it was charged, at the prices of that time.
	USD float64 `json:"u,omitempty"`
}

func (t Ticket) suffix() string {
	content, _ := json.Marshal(t) // a grant's amounts are finite
	return "." + base64.RawURLEncoding.EncodeToString(content)
}

// TicketOf reads the ticket in a reservation's id, if it has one.
func TicketOf(reservation string) (t Ticket, ok bool) {
	_, suffix, _ := strings.Cut(reservation, ".")
	content, err := base64.RawURLEncoding.DecodeString(suffix)
	if err != nil || json.Unmarshal(content, &t) != nil || t.Service == "" || len(t.Amount) > guard.MaxUnits {
		return Ticket{}, false
	}
	if t.USD > 0 && t.Amount != nil {
		t.Amount[guard.UnitUSD] = t.USD
	}
	for _, n := range t.Amount {
		if n < 0 || n > guard.MaxNeed {
			return Ticket{}, false
		}
	}
	return t, t.ForMS > 0 && t.ForMS <= client.MaxReserve.Milliseconds()
}

// Key names the instance.
func (t Ticket) Key() guard.Key { return guard.Key{Node: t.Node, ID: t.ID} }

// At is when it was granted.
func (t Ticket) At() time.Time { return time.UnixMilli(t.AtMS) }

func (t Ticket) until() time.Time { return time.UnixMilli(t.AtMS + t.ForMS) }

// shortID is a reservation's id without its ticket.
func shortID(reservation string) string {
	id, _, _ := strings.Cut(reservation, ".")
	return strings.Clone(id[:min(len(id), 32)])
}
