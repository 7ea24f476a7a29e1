package probe

import (
	"context"
	"slices"

	"github.com/capsync/capsync/guard"
)

// Explanation is a reading, and how it came about. It holds no secret.
type Explanation struct {
	guard.Reading
	// Request is the method and the URL, without its query.
	Request string
	// Status is 0 when no answer came.
	Status int
	// Dialects names the forms in which figures were found.
	Dialects []string
	// Ignored says, a line each, what was left out and why.
	Ignored []string
}

// Explain is Probe, for a person who wants to know why.
func (e *Endpoint) Explain(ctx context.Context) Explanation {
	n := notes{secrets: e.settings.secrets}
	reading := e.probe(ctx, &n)
	return Explanation{Reading: reading, Request: e.describe(), Status: n.status, Dialects: n.dialects, Ignored: n.ignored}
}

// maxNotes keeps an explanation readable.
const maxNotes = 100

// notes collects an explanation. The daemon's probes pass nil, which takes none.
type notes struct {
	secrets  secrets
	status   int
	dialects []string
	ignored  []string
}

func (n *notes) sawDialect(name string) {
	if n != nil && !slices.Contains(n.dialects, name) {
		n.dialects = append(n.dialects, name)
	}
}

func (n *notes) ignore(what, why string) {
	if n == nil || len(n.ignored) == maxNotes {
		return
	}
	note := what + ": " + why
	if n.secrets.in(note) {
		note = "a header that repeats part of the request"
	}
	if !slices.Contains(n.ignored, note) {
		n.ignored = append(n.ignored, note)
	}
}
