package probe

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/capsync/capsync/guard"
)

// statusOverloaded is Anthropic's refusal.
const statusOverloaded = 529

// refusal reads an answer that is not a served request: throttled, or some other error.
func (a *answer) refusal(listed bool) guard.Reading {
	var found findings
	if a.cached() == nil {
		found = a.scanHeaders()
	}
	delay := a.retryAfter()
	ambiguous := a.status == http.StatusForbidden || a.status == http.StatusServiceUnavailable
	if listed || a.status == http.StatusTooManyRequests || a.status == statusOverloaded || ambiguous && (delay.sent || found.exhausted) ||
		a.status == http.StatusServiceUnavailable && a.waitInBody().ok {
		if delay.sent && !delay.ok {
			a.notes.ignore("retry-after", "not a time within ten years")
		}
		if delay = delay.or(found.reset); !delay.ok {
			delay = a.waitInBody().or(found.strayReset)
		}
		return guard.Reading{State: guard.Throttled, Quotas: found.quotas, ResetS: delay.pointer(), Unavailable: a.status/100 == 5}
	}
	if len(found.quotas) > 0 {
		a.notes.ignore("the rate-limit headers", "the request was not served")
	}
	switch {
	case a.status/100 == 3:
		return fail(reasonRedirect, "status %d is a redirect, which probes do not follow: probe its target", a.status).reading()
	case ambiguous:
		return fail(reasonErrorStatus, "status %d has no sign of a rate limit: if it is one, set throttled_status or throttled_body", a.status).reading()
	}
	return fail(reasonErrorStatus, "status %d is neither a success nor a refusal", a.status).reading()
}

// retryAfter is a positive delay in milliseconds, else the longest Retry-After.
func (a *answer) retryAfter() figure {
	longest := func(header string, scale float64) (delay figure) {
		for _, member := range appendMembers(nil, a.header[header]) {
			f, _ := a.clock.until(member, scale)
			delay = later(delay, f)
			delay.sent = true
		}
		return delay
	}
	if fine := later(longest("Retry-After-Ms", 1e-3), longest("X-Ms-Retry-After-Ms", 1e-3)); fine.ok && fine.value > 0 {
		return fine
	}
	return longest("Retry-After", 1)
}

// A wait in a body is a JSON key, as in google.rpc.RetryInfo, or a sentence. The key is matched as text, since gateways wrap an
// upstream's error in a string of their own, some as Python prints it. Its value must end: a body that is cut short may cut 37 to 3.
var (
	waitKey      = regexp.MustCompile(`(?:retry|resets?)[_-]?(?:delay|after|in)[_-]?(ms|seconds)?\\*["']\s*:\s*(?:\{\s*"seconds"\s*:\s*)?\\*["']?([^"'\\,}\n]+)["'\\,}\n]`)
	waitSentence = regexp.MustCompile(`\b(?:(?:retry|try again|resets?|available) (?:after|in)|wait(?: for)?) (?:about |~)?(?:` + waitPart.String() + `,?(?: and)? ?)+`)
	waitPart     = regexp.MustCompile(`(\d[\d.]* ?|\b(?:an?|one) )([a-z]+)`)
)

// waitInBody is the wait that a refusal's body states.
func (a *answer) waitInBody() (delay figure) {
	body := string(a.peek())
	for _, found := range waitKey.FindAllStringSubmatch(body, -1) {
		stated, _ := a.clock.until(strings.TrimSpace(found[2]), cmp.Or(lengthOf(found[1]), 1))
		// Gemini rounds its key down to 0s, and has the fraction in its sentence.
		if delay = stated.or(delay); delay.ok && delay.value > 0 {
			return delay
		}
	}
	for _, sentence := range waitSentence.FindAllString(body, -1) {
		if total := lengthIn(sentence); total.ok {
			return total
		}
	}
	return delay
}

// lengthIn adds up the parts of "2 hours and 5 minutes", "1m2.5s" or "a minute".
func lengthIn(sentence string) (total figure) {
	for _, part := range waitPart.FindAllStringSubmatch(sentence, -1) {
		count, length := known(1), lengthOf(part[2])
		if isDigit(part[1][0]) {
			count = decimal(part[1])
		}
		if !count.ok || length == 0 || length > dayS {
			break
		}
		total = wait(round(total.value + count.value*length))
	}
	return total
}
