package report

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/capsync/capsync/client"

	"github.com/hashicorp/go-hclog"
)

// arrival is 2026-01-01T00:00:00Z.
var arrival = time.Unix(1767225600, 0)

// recorder is a Sink that knows every instance but those at 10.9.9.9.
type recorder struct {
	mu      sync.Mutex
	reports []Report
}

func (s *recorder) Report(r Report, _ time.Time) Outcome {
	if strings.HasPrefix(r.Address, "10.9.9.9") {
		return UnknownInstance
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.Header = r.Header.Clone()
	s.reports = append(s.reports, r)
	return Accepted
}

func (*recorder) Settle(context.Context) error { return nil }

// seen is the reports so far, as text.
func (s *recorder) seen() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []string
	for _, r := range s.reports {
		words := strings.Fields(fmt.Sprintln(r.Address, r.Service, r.Key, r.Reservation, r.Status))
		for _, name := range slices.Sorted(maps.Keys(r.Header)) {
			words = append(words, name+"="+strings.Join(r.Header[name], "|"))
		}
		if !r.SentAt.IsZero() {
			words = append(words, "age="+arrival.Sub(r.SentAt).Round(time.Millisecond).String())
		}
		if r.Used != nil {
			words = append(words, fmt.Sprint(r.Used))
		}
		if r.Open {
			words = append(words, "open")
		}
		words = append(words, strings.Fields(r.Body)...)
		all = append(all, strings.Join(words, " "))
	}
	return strings.Join(all, "; ")
}

func newIntake() (*Intake, *recorder) {
	sink := &recorder{}
	return NewIntake(sink, hclog.NewNullLogger()), sink
}

// answerOf takes a body, and waits for its answer.
func answerOf(in *Intake, body []byte, now time.Time) (client.ReportAnswer, error) {
	taken, err := in.Body(body, now)
	if err != nil {
		return client.ReportAnswer{}, err
	}
	return taken.Answer(context.Background())
}
