package api

import (
	"cmp"
	"slices"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

// Each service and each instance has only so much room beside others, so that one that flaps hides nobody's changes.
const changedServicesShown, changesShownOfService, changesShownOfInstance = 20, 5, 3

// changesView is one service's changes of routing, newest first.
type changesView struct {
	Service string       `json:"service"`
	Name    string       `json:"name"`
	Changes []changeView `json:"changes"`
	LeftOut int          `json:"left_out"`
}

type changeView struct {
	At     time.Time `json:"at"`
	Name   string    `json:"name"`
	From   state     `json:"from"`
	State  state     `json:"state"`
	Label  string    `json:"label"`
	Reason string    `json:"reason"`
	Why    string    `json:"why"`
	// turn counts the newer changes of its instance that pass the filter.
	turn int
}

// addChanges has the service that changed last first.
func (v *view) addChanges(status client.Status, q viewQuery) {
	var views []changesView
	places, turns := map[string]int{}, map[instanceName]int{}
	for i, change := range describeChanges(status) {
		c := status.Changes[i]
		place, listed := places[c.Service]
		if !q.covers(c.Key()) ||
			!q.finds(searchable(text.Clean(c.Service), change.Name, change.Label, change.Reason, string(c.To), string(c.Reason))) {
			continue
		}
		if !listed {
			place, places[c.Service] = len(views), len(views)
			views = append(views, changesView{Service: c.Service, Name: text.Clean(c.Service)})
		}
		change.turn = turns[instanceName{c.Service, c.Key()}]
		turns[instanceName{c.Service, c.Key()}]++
		views[place].Changes = append(views[place].Changes, change)
	}
	each := changesShownOfService
	if len(views) == 1 {
		each = q.rows
	}
	for _, service := range views[:min(len(views), changedServicesShown)] {
		all := len(service.Changes)
		if len(turns) > 1 {
			service.Changes = slices.DeleteFunc(service.Changes, func(c changeView) bool { return c.turn >= changesShownOfInstance })
		}
		service.Changes = gravest(service.Changes, each, func(c changeView) int { return -c.turn })
		service.LeftOut = all - len(service.Changes)
		v.Changes = append(v.Changes, service)
	}
	v.ChangedLeftOut = len(views) - len(v.Changes)
}

// describeChanges has a view for each of the status's changes, in their order.
func describeChanges(status client.Status) []changeView {
	notInForce := map[instanceName]state{}
	for i := range status.Instances {
		if in := &status.Instances[i]; stateOf(in) == observed || stateOf(in) == unpublished {
			notInForce[instanceName{in.Service, in.Key()}] = stateOf(in)
		}
	}
	views := make([]changeView, len(status.Changes))
	newer := map[instanceName]int{}
	for i, c := range status.Changes {
		in := instanceName{c.Service, c.Key()}
		views[i] = newChangeView(c, notInForce[in])
		if notInForce[in] == unpublished {
			delete(notInForce, in) // only the newest change is still on its way
		}
		// It takes this change's reason to tell whether the next one began from a standby.
		if next, ok := newer[in]; ok {
			views[next].From = stateFor(status.Changes[next].From, c.Reason)
		}
		newer[in] = i
	}
	return views
}

// newChangeView takes the state that keeps the change from being in force, if there is one.
func newChangeView(c client.Change, notInForce state) changeView {
	decided := stateFor(c.To, c.Reason)
	change := changeView{At: c.At, Name: shownName(c.Key()), From: stateFor(c.From, ""), State: cmp.Or(notInForce, decided), Reason: text.Clean(c.Reason.Text())}
	if c.Reason == guard.ReasonGone {
		change.State = gone
	}
	if change.Label = change.State.label(decided); c.Override != nil {
		change.Why = text.Clean(c.Override.Credit()) // without its end, which is in UTC
	} else if c.Why != c.Reason.Text() {
		change.Why = text.Clean(c.Why)
	}
	return change
}
