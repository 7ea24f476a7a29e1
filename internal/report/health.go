package report

import (
	"net/http"

	"github.com/capsync/capsync/guard"
)

// statusCallerLeft is nginx's status for a caller that hung up.
const statusCallerLeft = 499

// Health is what the report says of whether its instance works. A refusal for want of quota says nothing.
func (r Report) Health(refused bool) guard.Health {
	switch {
	case r.Inconclusive || r.Status == statusCallerLeft:
		return guard.Inconclusive
	case r.Status == 0 || r.Status == http.StatusUnauthorized || r.Status >= http.StatusInternalServerError:
		return guard.Failed
	case r.Status < http.StatusBadRequest:
		return guard.Served
	case refused:
		return guard.Inconclusive
	}
	return guard.Rejected
}
