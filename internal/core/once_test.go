package core_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const budget = 100

// spender plays callers on a budget, and keeps the bill as their vendor would.
type spender struct {
	*scenario
	window  time.Duration
	charges []*charge
	// forfeit is the most that crashes may have cost.
	forfeit float64
	// forgetful is the control: its store keeps nothing.
	forgetful bool
}

type charge struct {
	name                        string
	at                          time.Time
	usd                         float64
	released, reported, crashed bool
}

var moves = []string{"ask", "ask for all", "report", "report again", "release", "expire", "restart", "crash"}

// move reports whether it could be made. A report says that its call cost a quarter of the estimate.
func (s *spender) move(t fataler, move string) bool {
	first := func(is func(*charge) bool) *charge {
		if i := slices.IndexFunc(s.charges, is); i >= 0 {
			return s.charges[i]
		}
		return nil
	}
	s.wait(time.Second)
	switch move {
	case "ask", "ask for all":
		name := fmt.Sprint(len(s.charges))
		s.script(t, map[string]string{"ask": "ask usd=40", "ask for all": "ask usd=100 split"}[move]+" as="+name)
		if grants := s.named[name].Answer.Grants; len(grants) > 0 {
			s.charges = append(s.charges, &charge{name: name, at: s.now, usd: grants[0].Amount["usd"]})
		}
	case "report", "report again":
		c := first(func(c *charge) bool { return c.reported == (move == "report again") })
		if c == nil {
			return false
		}
		if !c.reported && c.crashed {
			s.forfeit += c.usd * 3 / 4
		}
		if !c.reported {
			c.usd, c.reported = c.usd/4, true
		}
		s.script(t, fmt.Sprintf("settle %s usd=%v", c.name, c.usd))
	case "release":
		c := first(func(c *charge) bool { return !c.reported && !c.released })
		if c == nil {
			return false
		}
		c.released = true
		s.release(s.named[c.name].Answer.Reservation)
	case "expire":
		s.wait(30 * time.Second)
	case "crash":
		if s.forgetful {
			s.stored = []byte("{}")
		}
		for _, c := range s.charges {
			c.crashed = true
		}
		s.forfeit += budget * 0.05
		s.crash()
	default:
		s.script(t, move)
	}
	return true
}

// audit compares the room that is offered with what the bill leaves. A count may come back a fiftieth of its window late.
func (s *spender) audit(t fataler) error {
	most, least, room := float64(budget), budget-s.forfeit, 0.0
	for _, c := range s.charges {
		if s.now.Sub(c.at) < s.window {
			most -= c.usd
		}
		if s.now.Sub(c.at) < s.window+s.window/50+time.Minute {
			least -= c.usd
		}
	}
	s.script(t, "ask usd=100 split")
	for _, g := range s.named[""].Answer.Grants {
		room += g.Amount["usd"]
	}
	switch {
	case room > most+1e-6:
		return fmt.Errorf("it is granted twice: $%v is offered, and $%v is left", room, most)
	case room < math.Floor(least):
		return fmt.Errorf("it is not granted: $%v is offered, and at least $%v is left", room, least)
	}
	return nil
}

// search audits every sequence of moves that begins with some, up to a length. It gives the first fault.
func search(t *testing.T, forgetful bool, path []string, length int) error {
	s := &spender{scenario: script(t, "unprobed; policy min=0; quota usd limit=100 window=24h service; add a b"), window: 24 * time.Hour, forgetful: forgetful}
	for _, move := range path {
		if !s.move(t, move) {
			return nil
		}
	}
	if err := s.audit(t); err != nil {
		return fmt.Errorf("after %s: %w", strings.Join(path, ", "), err)
	}
	for i := 0; len(path) < length && i < len(moves); i++ {
		if err := search(t, forgetful, append(path, moves[i]), length); err != nil {
			return err
		}
	}
	return nil
}

func TestACountIsGrantedOnceInEveryOrder(t *testing.T) {
	t.Parallel()
	if err := search(t, false, []string{"ask"}, 5); err != nil {
		t.Error(err)
	}
	if err := search(t, true, []string{"ask"}, 5); err == nil || !strings.Contains(err.Error(), "granted twice") {
		t.Errorf("with a store that keeps nothing, the search gives %v", err)
	}
}

func TestACountIsGrantedOnceOverManyWindows(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		scope := drawn("{service|}").Draw(t, "scope")
		quota := "quota %s unit=usd limit=100 window=10m " + scope
		s := &spender{scenario: script(t, drawn("unprobed; policy min=0; {|peers}; add a b quota=org;").Draw(t, "pool")+fmt.Sprintf(quota, "usd")), window: 10 * time.Minute}
		rename := "unquota usd; unquota money; " + fmt.Sprintf(quota, "{usd|money}")
		for _, move := range rapid.SliceOfN(drawn(append(moves, "wait {1m|4m|9m}", rename)...), 1, 40).Draw(t, "moves") {
			s.move(t, move)
			if err := s.audit(t); err != nil {
				t.Fatalf("after %s: %v", move, err)
			}
		}
	})
}

// The last release stored this, and made this reservation, of $20 of the $30 that are spent.
func TestWhatTheLastReleaseStoredStillCounts(t *testing.T) {
	const reservation = "r-1.eyJzIjoiYXBpIiwiaSI6ImEiLCJhIjp7InVzZCI6MjB9LCJ0IjoxNzY3MjI1NTkwMDAwLCJmIjozMDAwMH0"
	s := script(t, "unprobed; policy min=0; quota usd limit=100 window=24h service; quota tokens limit=1000 window=1h; add a; add b quota=org")
	s.stored = []byte(`{"v":1,"counts":{
		"\"\" \"api\" \"\" \"usd\"":     {"spent":[{"at":"2025-12-31T23:59:50Z","amount":30}],"until":"2026-01-02T08:00:00Z"},
		"\"\" \"api\" \"a\" \"tokens\"": {"spent":[{"at":"2025-12-31T23:59:50Z","amount":100}]},
		"\"org\" \"tokens\"":            {"spent":[{"at":"2025-12-31T23:59:50Z","amount":200}]}}}`)
	s.script(t, "crash; ask usd=100 split -> a:70; ask tokens=2000 split -> a:900 b:800")
	call := s.call(200, s.now)
	if call.Used = map[string]float64{"usd": 25}; !s.settle(reservation, call) {
		t.Fatal("its reservation is unknown")
	}
	s.script(t, "ask usd=100 split -> b:65")
}
