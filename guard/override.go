package guard

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Override sets routing by hand until it expires. Registries store it as this JSON.
type Override struct {
	V       int    `json:"v"`
	Service string `json:"service"`
	// Instance is an id or node/id. Empty means every instance of the service.
	Instance string    `json:"instance,omitempty"`
	Routing  Routing   `json:"routing"`
	Until    time.Time `json:"until"`
	// Reason, Author and Since are for people: why it was set, by whom and when. An override of an earlier release has none.
	Reason string    `json:"reason,omitempty"`
	Author string    `json:"author,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

// Credit says who set the override, and why.
func (o Override) Credit() string {
	credit := "no reason given"
	if o.Reason != "" {
		credit = "“" + o.Reason + "”"
	}
	if o.Author != "" {
		credit += ", by " + o.Author
	}
	return credit
}

// Validate says why the override can't be obeyed, if it can't.
func (o Override) Validate() error {
	switch {
	case o.Service == "":
		return errors.New("the override names no service")
	case o.Routing != Advertise && o.Routing != Withhold:
		return fmt.Errorf("the override's routing %q is not advertise or withhold", o.Routing)
	case o.Until.IsZero():
		return errors.New("the override has no expiry")
	}
	return nil
}

// OverrideFor picks, from one service's overrides, the narrowest that is in
// force for an instance: node/id, then id, then the whole service.
func OverrideFor(overrides []Override, k Key, now time.Time) *Override {
	if len(overrides) == 0 {
		return nil
	}
	for _, target := range []string{k.String(), k.ID, ""} {
		for i, o := range overrides {
			if o.Instance == target && now.Before(o.Until) {
				return &overrides[i]
			}
		}
	}
	return nil
}

// ParseOverride reads one as a registry stores it.
func ParseOverride(data []byte) (o Override, err error) {
	err = json.Unmarshal(data, &o)
	o.Until, o.Since = o.Until.UTC(), o.Since.UTC() // so that two reads of it are ==
	return o, cmp.Or(err, o.Validate())
}
