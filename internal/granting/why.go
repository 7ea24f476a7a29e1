package granting

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/quota"
)

// cause is what an offer waits for: either a state of its instance, or a quota with less room than the need.
type cause struct {
	state      string
	quota      *quota.Quota
	room, need float64
}

// explain gives an answer that leaves something unplaced its sentence, on the instance that is nearest to having room.
func (s *Service) explain(r *Request, now time.Time) {
	p := &r.Answer.Placement
	if len(p.Unplaced) == 0 {
		return
	}
	offers := s.offers(s.candidates, r.Task, nil, now)
	if len(offers) == 0 {
		p.Directive.Why = "No instance may serve: each is down, withheld by an override, or above max_tier."
		return
	}
	o := slices.MinFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(min(b.holds, 1), min(a.holds, 1)), cmp.Compare(a.waitS(now), b.waitS(now)))
	})
	why := o.String() + " " + cmp.Or(o.cause.state, "has room")
	if q := o.cause.quota; q != nil {
		why = fmt.Sprintf("%s can grant %s of its quota %q of %s, where the need is %s", o.String(), figure(o.cause.room), q.Name, figure(q.Limit), figure(o.cause.need))
	}
	if len(offers) > 1 && o.lacking {
		why += ", and no other instance has room sooner"
	}
	if first := s.keptFor[o.candidate]; first != nil && first != r && p.Directive.Action != guard.ActionHalt {
		why += fmt.Sprintf("; %d are waiting, and caller %q with priority %d is ahead", s.waiters.Len(), first.Caller, first.Priority)
	}
	p.Directive.Why = why + "."
}

// waitS is the seconds until the offer has room. One that can't say comes after all that can.
func (o *offer) waitS(now time.Time) float64 {
	switch {
	case !o.lacking:
		return 0
	case o.fitsAt.IsZero():
		return math.Inf(1)
	}
	return o.fitsAt.Sub(now).Seconds()
}

// figure is whole from 100 on, and has cents and their parts below.
func figure(n float64) string {
	if n >= 100 {
		n = math.Floor(n)
	}
	return strconv.FormatFloat(math.Round(max(0, n)*1e4)/1e4, 'f', -1, 64)
}
