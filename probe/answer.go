package probe

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

// The most that is read of an answer. Bodies count after decompression.
const (
	maxHeaderBytes   = 64 << 10
	maxDocumentBytes = 1 << 20
	maxMetricsBytes  = 16 << 20
	// maxPeekBytes is how much of a body is searched for throttled_body, or for a wait.
	maxPeekBytes = 64 << 10
)

// kind reads the answer to a served request. It fills in the reading's quotas, tier and receipt.
type kind interface {
	read(a *answer) (guard.Reading, *failure)
}

// answer is an instance's response, with what is needed to read it.
type answer struct {
	// emptyWait is sent if a success had a remainder of 0 with no limit. It is that quota's reset.
	emptyWait figure
	status    int
	header    http.Header
	body      io.Reader
	// start is what peek has read of the body.
	start   []byte
	peeked  bool
	parsing *parsing
	// at is when the headers came.
	at    time.Time
	clock clock

	instance guard.Key
	nonce    string
	limits   limits
	secrets  secrets
	notes    *notes
	prober   *Prober
}

// interpret gives the reading of an answer. Its status comes before its figures.
func (p *Prober) interpret(a *answer, k kind) guard.Reading {
	a.clock, a.prober = newClock(a.header, a.at), p
	served := a.status/100 == 2
	listed := slices.Contains(p.cfg.ThrottledStatus, a.status) || len(p.throttledBody) > 0 && bytes.Contains(a.peek(), p.throttledBody)
	if listed || !served {
		return a.refusal(listed)
	}
	reading, fault := guard.Reading{}, a.cached()
	if fault == nil {
		reading, fault = k.read(a)
	}
	if reading.State = guard.Measured; fault != nil {
		reading = fault.reading()
	}
	reading.Answered = true
	return reading
}

// cached fails an answer that a cache has kept: its figures are not today's.
func (a *answer) cached() *failure {
	for _, age := range appendMembers(nil, a.header["Age"]) {
		if n := decimal(age); n.ok && n.value > 0 {
			return &failure{reasonCached, "the answer came from a cache (its Age is above 0): probe a path that is not cached"}
		}
	}
	return nil
}

// peek gives the start of the body in lower case, and leaves the body to be read again.
func (a *answer) peek() []byte {
	if a.peeked {
		return a.start
	}
	var raw bytes.Buffer
	rest := a.body
	a.body = io.TeeReader(rest, &raw)
	start, _ := a.readAll(maxPeekBytes) // what arrived is searched, whatever ended it
	a.body, a.start, a.peeked = io.MultiReader(&raw, rest), bytes.ToLower(start), true
	return a.start
}

// open gives the decompressed body, which fails past limit bytes.
func (a *answer) open(limit int) (io.Reader, error) {
	body := &cappedReader{r: networkReader{a.body, a.parsing}, left: limit}
	switch strings.ToLower(first(a.header["Content-Encoding"])) {
	case "", "identity":
		return body, nil
	case "gzip", "x-gzip":
		unzipped, err := gzip.NewReader(body)
		return &cappedReader{r: turnReader{unzipped, a.parsing}, left: limit}, err
	}
	return nil, &failure{reasonMalformedBody, "the body's Content-Encoding is not gzip"}
}

// readAll gives as much of the body as it got, and why that is not all of it.
func (a *answer) readAll(limit int) ([]byte, *failure) {
	body, err := a.open(limit)
	if err != nil {
		return nil, bodyFailure(err, limit)
	}
	data, err := io.ReadAll(body)
	return data, bodyFailure(err, limit)
}

// document gives a whole JSON document or receipt, without a byte-order mark or outer space.
func (a *answer) document() ([]byte, *failure) {
	if length := decimal(first(a.header["Content-Length"])); length.ok && length.value > maxDocumentBytes {
		return nil, bodyFailure(errTooLarge, maxDocumentBytes)
	}
	data, fault := a.readAll(maxDocumentBytes)
	return bytes.TrimSpace(text.Decode(data)), fault
}

func bodyFailure(err error, limit int) *failure {
	if own, ok := errors.AsType[*failure](err); ok || err == nil {
		return own
	}
	switch {
	case errors.Is(err, errTooLarge):
		return fail(reasonBodyTooLarge, "the body is larger than the limit of %d MiB", limit>>20)
	case isTimeout(err):
		return &failure{reasonTimeout, "the body did not end within the probe's timeout"}
	}
	return &failure{reasonMalformedBody, "the body is cut short or wrongly encoded"}
}

var errTooLarge = errors.New("too large")

// cappedReader fails, unlike io.LimitedReader, when there is more than it may read.
type cappedReader struct {
	r    io.Reader
	left int
}

func (c *cappedReader) Read(p []byte) (int, error) {
	if c.left < 0 {
		return 0, errTooLarge
	}
	n, err := c.r.Read(p[:min(len(p), c.left+1)])
	if c.left -= n; c.left < 0 {
		return n - 1, errTooLarge
	}
	return n, err
}
