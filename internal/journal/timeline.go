package journal

import (
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

// The charts show steps of stepS seconds. With at most maxCharted quotas, even a service of one instance keeps under 1 KiB.
const stepS, steps, maxCharted = 10, 90, 4

// historySteps is how many of them a sparkline shows.
const historySteps = 30

// ring has a value for each of the latest steps. One that nothing was noted in has the zero value.
type ring[T any] struct {
	newest int64
	values [steps]T
}

// at is the value of the step that a time is in, which becomes the newest.
func (r *ring[T]) at(now time.Time) *T {
	step := now.Unix() / stepS
	for s := max(r.newest, step-steps) + 1; s <= step; s++ {
		r.values[s%steps] = *new(T)
	}
	r.newest = step
	return &r.values[step%steps]
}

// series gives a number for each step up to now, oldest first.
func (r ring[T]) series(now time.Time, number func(T) float64) []float64 {
	r.at(now)
	numbers := make([]float64, steps)
	for i := range numbers {
		numbers[i] = number(r.values[(r.newest+1+int64(i))%steps])
	}
	return numbers
}

// level is a percentage in half points, counted from 1 so that the zero value is unknown.
type level uint8

func levelOf(pct float64) level { return level(1 + math.Round(2*min(max(pct, 0), 100))) }

func (l level) pct() float64 { return (float64(l) - 1) / 2 }

// sample is an instance at its worst in one step.
type sample struct {
	headroom, threshold level
	out                 bool
}

// Timeline is the last 15 minutes of a service. Each series has a number for each step, oldest first, and a negative one where none is known.
type Timeline struct {
	// End is when the last step ends.
	End       time.Time       `json:"end"`
	StepS     int             `json:"step_s"`
	Instances []InstanceLines `json:"instances"`
	// WaitS is the longest wait for room. It and Quotas are only for a service that has been asked for some.
	WaitS  []float64   `json:"wait_s,omitempty"`
	Quotas []QuotaLine `json:"quotas,omitempty"`
}

// InstanceLines is an instance's part of a Timeline. Out is 1 for the steps in which it was withheld, other than as an idle standby.
type InstanceLines struct {
	Name      string    `json:"name"`
	Headroom  []float64 `json:"headroom"`
	Threshold []float64 `json:"threshold"`
	Out       []float64 `json:"out"`
}

// QuotaLine is the percentage that is used of a service's quotas of one name, taken together.
type QuotaLine struct {
	Name string    `json:"name"`
	Used []float64 `json:"used"`
}

// demand is what is kept of a service whose callers ask for room.
type demand struct {
	// waits are in hundredths of a second, counted from 1 as a level is.
	waits  ring[uint16]
	quotas [maxCharted]quotaUse
}

type quotaUse struct {
	name string
	used ring[level]
}

func (q quotaUse) lapsed(now time.Time) bool { return now.Unix()/stepS-q.used.newest >= steps }

// Sample notes how the instance stands. A negative headroom is unknown.
func (in *Instance) Sample(headroom, threshold float64, now time.Time) {
	s := in.samples.at(now)
	if headroom >= 0 && (s.headroom == 0 || levelOf(headroom) <= s.headroom) {
		s.headroom, s.threshold = levelOf(headroom), levelOf(threshold)
	}
	s.out = s.out || in.shown.routing == guard.Withhold && !in.shown.standby
}

// History is the headroom of the latest steps in whole percent, with -1 for unknown. It begins at the first that is known, and is never empty.
func (in *Instance) History() []int8 {
	history := make([]int8, 0, historySteps)
	for back := int64(historySteps - 1); back >= 0; back-- {
		headroom := in.samples.values[(in.samples.newest+steps-back)%steps].headroom
		if headroom > 0 || len(history) > 0 || back == 0 {
			history = append(history, int8(math.Round(headroom.pct())))
		}
	}
	return history
}

// Waited notes how long a caller has waited for room.
func (s *Service) Waited(d time.Duration, now time.Time) {
	if s.demand == nil {
		s.demand = &demand{}
	}
	longest := s.demand.waits.at(now)
	*longest = max(*longest, uint16(min(1+max(d/(10*time.Millisecond), 0), math.MaxUint16)))
}

// Asked reports whether a caller has ever asked for room.
func (s *Service) Asked() bool { return s.demand != nil }

// Used notes how the quotas of one name stand together, in a service that was Asked. A name that has lapsed from the chart gives up its place.
func (s *Service) Used(total guard.Quota, now time.Time) {
	quotas := s.demand.quotas[:]
	i := slices.IndexFunc(quotas, func(q quotaUse) bool { return q.name == total.Name })
	if i < 0 {
		i = slices.IndexFunc(quotas, func(q quotaUse) bool { return q.lapsed(now) })
	}
	if i >= 0 {
		most := quotas[i].used.at(now)
		quotas[i].name, *most = total.Name, max(*most, levelOf(100-total.HeadroomPct()))
	}
}

// Timeline gives the service's, with some of its instances.
func (s *Service) Timeline(instances []*Instance, now time.Time) Timeline {
	t := Timeline{End: time.Unix((now.Unix()/stepS+1)*stepS, 0).UTC(), StepS: stepS, Instances: []InstanceLines{}}
	for _, in := range instances {
		t.Instances = append(t.Instances, InstanceLines{
			Name:      text.Clean(in.Key.String()),
			Headroom:  in.samples.series(now, func(s sample) float64 { return s.headroom.pct() }),
			Threshold: in.samples.series(now, func(s sample) float64 { return s.threshold.pct() }),
			Out: in.samples.series(now, func(s sample) float64 {
				if s.out {
					return 1
				}
				return 0
			}),
		})
	}
	if s.Asked() {
		t.WaitS = s.demand.waits.series(now, func(wait uint16) float64 { return (float64(wait) - 1) / 100 })
		for _, q := range s.demand.quotas {
			if !q.lapsed(now) {
				t.Quotas = append(t.Quotas, QuotaLine{text.Clean(q.name), q.used.series(now, level.pct)})
			}
		}
	}
	return t
}
