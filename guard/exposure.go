package guard

import "time"

// exposure is how much traffic an instance could get over some time.
type exposure struct {
	// served and rested say whether it was in rotation, and out of it, at any point.
	served, rested bool
	// among is the fewest instances that it shared the traffic with, itself included.
	among int
}

func (e exposure) and(o exposure) exposure {
	if e.among == 0 || o.among != 0 && o.among < e.among {
		e.among = o.among
	}
	return exposure{served: e.served || o.served, rested: e.rested || o.rested, among: e.among}
}

// rotation follows an instance's place in its pool, to tell which traffic a reading reflects.
type rotation struct {
	inRotation bool
	// among is how many instances share the traffic, or would if this one returned.
	among int
	// since covers the time since the last reading.
	since exposure
	// lagging covers earlier states, on which clients may act until lagsUntil.
	lagging   exposure
	lagsUntil time.Time
}

func (r *rotation) current() exposure {
	if r.inRotation {
		return exposure{served: true, among: r.among}
	}
	return exposure{rested: r.among > 0} // among is 0 only before the first call of expose
}

// expose notes whether the instance gets traffic, and how many share it.
func (r *rotation) expose(inRotation bool, among int, clientLag time.Duration, now time.Time) {
	if inRotation == r.inRotation && among == r.among {
		return
	}
	if now.After(r.lagsUntil) {
		r.lagging = exposure{}
	}
	r.lagging, r.lagsUntil = r.lagging.and(r.current()), now.Add(clientLag)
	r.inRotation, r.among = inRotation, among
	r.since = r.since.and(r.current())
}

// restart begins the time up to the next reading.
func (r *rotation) restart(at time.Time) {
	if r.since = r.current(); at.Before(r.lagsUntil) {
		r.since = r.since.and(r.lagging)
	}
}
