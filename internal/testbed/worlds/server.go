package worlds

import (
	"math"
	"net/http"
	"time"

	"github.com/capsync/capsync/guard"
)

const (
	// roundTrip is how long a refusal, an error or a probe takes.
	roundTrip    = 4 * time.Millisecond
	probeTimeout = 2 * time.Second
)

// server is an instance as it really is.
type server struct {
	w     *World
	index int
	// binding is the limiter that refuses. shown is the one that figures tell of, nil if there are none.
	binding, shown limiter
	shownWindow    time.Duration
	// strays, if set, says whether a request is refused though there is room.
	strays func(now time.Duration) bool
}

// response is what a server makes of a request. Its figures are those of admission, however late it ends.
type response struct {
	status  int
	takes   time.Duration
	reading guard.Reading
}

func (w *World) newServer(i int) *server {
	m := w.pool[i]
	s := &server{w: w, index: i, binding: w.newLimiter(m)}
	switch {
	case w.showsLimit():
		s.shown, s.shownWindow = s.binding, w.window
	case w.figures == hidden:
		// As at Azure, which shows a minute's quota and enforces a part of it over a few seconds.
		limit := w.cost * math.Ceil(max(60, 4*w.supply(m, 0)/w.length.Minutes()))
		s.shown, s.shownWindow = &fixedWindow{limit: limit, window: time.Minute, ends: m.firstReset % time.Minute}, time.Minute
	}
	return s
}

// headroom is the true share that is left.
func (s *server) headroom(now time.Duration) float64 { return s.binding.left(now) / s.binding.size() }

func (s *server) canServe(now time.Duration) bool {
	return !s.w.outage.covers(s.index, now) && s.binding.left(now)+tiny >= s.w.cost
}

// serve takes a request that spends an amount. Its sender gives up if it has not been admitted within timeout.
func (s *server) serve(amount float64, now, lasts, timeout time.Duration) response {
	w := s.w
	wait := s.binding.until(amount-tiny, now)
	broken, queues := w.outage.covers(s.index, now), w.limiter == queueingSlots
	switch {
	case broken && w.outage.silent, queues && wait > timeout:
		return response{0, timeout, guard.Reading{State: guard.Unknown, Reason: "timeout"}}
	case broken:
		return failure(http.StatusInternalServerError)
	case wait > 0 && !queues, s.strays != nil && s.strays(now):
		return s.refuse(amount, wait, now)
	}
	s.binding.take(amount, now, lasts)
	if w.figures == hidden {
		s.shown.take(min(amount, s.shown.left(now)), now, lasts)
	}
	return success(wait+lasts, s.headers(now))
}

func success(takes time.Duration, quotas []guard.Quota) response {
	if quotas == nil {
		return response{http.StatusOK, takes, guard.Reading{State: guard.Unknown, Answered: true, Reason: "no_rate_limit_signal"}}
	}
	return response{http.StatusOK, takes, guard.Reading{State: guard.Measured, Answered: true, Quotas: quotas}}
}

func failure(status int) response {
	return response{status, roundTrip, guard.Reading{State: guard.Unknown, Reason: "error_status"}}
}

func (s *server) refuse(amount float64, wait, now time.Duration) response {
	if s.w.bare503s {
		return failure(http.StatusServiceUnavailable)
	}
	reading := guard.Reading{State: guard.Throttled, Quotas: s.headers(now)}
	switch {
	case s.w.retryAfter && s.w.hasSlots():
		reading.ResetS = new(1.0) // it can't know when a call will end
	case s.w.retryAfter:
		reading.ResetS = new(max(1, math.Ceil(wait.Seconds())))
	case reading.Quotas != nil && reading.Quotas[0].Remaining < min(1, amount):
		reading.ResetS = reading.Quotas[0].ResetS
	}
	return response{http.StatusTooManyRequests, roundTrip, reading}
}

func (s *server) answerProbe(now time.Duration) response {
	if s.w.probe == freeProbe {
		// A page of metrics goes on working while calls fail.
		return success(roundTrip, s.figures(now))
	}
	return s.serve(1, now, roundTrip, probeTimeout)
}

// headers is the figures that an ordinary answer carries. A server that has a page for them sends none.
func (s *server) headers(now time.Duration) []guard.Quota {
	if s.w.probe == freeProbe {
		return nil
	}
	return s.figures(now)
}

func (s *server) figures(now time.Duration) []guard.Quota {
	if s.shown == nil {
		return nil
	}
	w := s.w
	q := guard.Quota{Name: w.unit(), Unit: w.unit(), Limit: s.shown.size(), Remaining: max(0, math.Floor(s.shown.left(now)+tiny))}
	reset := s.shown.until(q.Limit, now)
	switch l := s.shown.(type) {
	case slots:
		q.Name, q.Unit = guard.UnitConcurrency, guard.UnitConcurrency
		return []guard.Quota{q}
	case *fixedWindow:
		reset = l.ends - now
	case *slidingWindow:
		if w.reset == wholeSeconds {
			reset = l.until(q.Remaining+1, now) // when its oldest request drops out
		}
	}
	switch w.reset {
	case wholeSeconds:
		q.ResetS = new(math.Ceil(reset.Seconds()))
	case untilFull:
		q.ResetS = new(math.Ceil(reset.Seconds()*1000) / 1000)
	}
	// A small bucket shows its burst as its limit, and that has no window.
	if w.statesWindow && (w.limiter != nginx || w.figures == hidden) {
		q.WindowS = new(s.shownWindow.Seconds())
	}
	return []guard.Quota{q}
}
