package api

import (
	"io"
	"net/http"
	"time"
)

// slowAfter is how long a turn may wait for its caller, in all, and still be sure to last.
const slowAfter = 500 * time.Millisecond

// turns bounds the requests that hold something large in memory. A caller that is
// slow to send or to read keeps its turn only until another request needs it.
type turns struct{ held, offered chan struct{} }

func newTurns(n int) turns { return turns{make(chan struct{}, n), make(chan struct{})} }

// limit has each request wait for its turn.
func (t turns) limit(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		own, err := t.take(w, r)
		if err != nil {
			fail(w, err)
			return
		}
		defer own.end()
		next(own, r)
	}
}

func (t turns) take(w http.ResponseWriter, r *http.Request) (*turn, error) {
	own := &turn{ResponseWriter: w, body: r.Body, turns: t, left: slowAfter, ended: make(chan struct{}), freed: make(chan struct{})}
	select {
	case t.held <- struct{}{}:
		return own, nil
	default:
	}
	select {
	case t.held <- struct{}{}:
	case <-t.offered:
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	return own, nil
}

// turn reads a request's body and writes its answer, and counts the time that those wait for the caller.
type turn struct {
	http.ResponseWriter
	body  io.Reader
	turns turns
	left  time.Duration
	// slow is true once offer runs, which then frees the turn.
	slow         bool
	ended, freed chan struct{}
}

func (t *turn) Read(p []byte) (int, error)  { return t.timed(t.body.Read, p) }
func (t *turn) Write(p []byte) (int, error) { return t.timed(t.ResponseWriter.Write, p) }

func (t *turn) timed(transfer func([]byte) (int, error), p []byte) (int, error) {
	if t.slow {
		return transfer(p)
	}
	began, timer := time.Now(), time.AfterFunc(t.left, t.offer)
	n, err := transfer(p)
	t.slow, t.left = !timer.Stop(), t.left-time.Since(began)
	return n, err
}

func (t *turn) offer() {
	defer close(t.freed)
	select {
	case t.turns.offered <- struct{}{}:
		// These fail only on a connection that is closed already.
		control := http.NewResponseController(t.ResponseWriter)
		_, _ = control.SetReadDeadline(time.Now()), control.SetWriteDeadline(time.Now())
	case <-t.ended:
		<-t.turns.held
	}
}

func (t *turn) end() {
	close(t.ended)
	if t.slow {
		<-t.freed
	} else {
		<-t.turns.held
	}
}
