package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"
)

// The limits on connections. docs/api.md states them.
const (
	maxConnections = 512
	// maxParked is how many callers may be waiting for a route's answer, on top of maxConnections.
	maxParked = 16_000
	// requestGrace is how long a connection is sure of its place while it has yet to send a whole request.
	requestGrace = time.Second
	// answerGrace is the same for one that is being answered. It outlasts a health check of a stuck daemon.
	answerGrace = loopTimeout + time.Second
	// roomPoll is how often a new connection looks for a place.
	roomPoll = 5 * time.Millisecond
)

var errTooManyCallers = errors.New("too many callers")

// listener bounds the open connections, without letting those that do nothing
// lock others out: at the limit, a new one takes the place of the one that is
// furthest past its grace.
type listener struct {
	net.Listener
	parkLimit int
	closed    chan struct{}
	closeOnce sync.Once

	mu sync.Mutex
	// graceEnds holds each connection that counts against maxConnections.
	graceEnds map[net.Conn]time.Time
	parked    int
}

func newListener(inner net.Listener) *listener {
	l := &listener{Listener: inner, parkLimit: maxParked, closed: make(chan struct{}), graceEnds: map[net.Conn]time.Time{}}
	// Probes, registries and health checks need file descriptors too.
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		l.parkLimit = int(min(maxParked, files.Cur/2))
	}
	return l
}

// Accept implements net.Listener.
func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for !l.admit(conn) {
		select {
		case <-time.After(roomPoll):
		case <-l.closed:
			_ = conn.Close()
			return nil, net.ErrClosed
		}
	}
	return conn, nil
}

// Close implements net.Listener.
func (l *listener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

// admit gives conn a place, unless all are held by connections within their grace.
func (l *listener) admit(conn net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if len(l.graceEnds) >= maxConnections {
		var stalest net.Conn
		earliest := now
		for other, end := range l.graceEnds {
			if end.Before(earliest) {
				stalest, earliest = other, end
			}
		}
		if stalest == nil {
			return false
		}
		delete(l.graceEnds, stalest)
		_ = stalest.Close()
	}
	l.graceEnds[conn] = now.Add(requestGrace)
	return true
}

// renew restarts the grace of a connection that still has its place.
func (l *listener) renew(conn net.Conn, grace time.Duration) (full bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, held := l.graceEnds[conn]; held {
		l.graceEnds[conn] = time.Now().Add(grace)
	}
	return len(l.graceEnds) >= maxConnections
}

// open counts the connections, parked or not.
func (l *listener) open() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.graceEnds) + l.parked
}

// connState is for http.Server.ConnState.
func (l *listener) connState(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateIdle:
		l.renew(beneathTLS(conn), requestGrace)
	case http.StateClosed:
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.graceEnds, beneathTLS(conn))
	}
}

// track gives each request's connection its grace.
func (l *listener) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		grace := answerGrace
		if r.ContentLength != 0 {
			grace = requestGrace // the body is still to come
		}
		if l.renew(connOf(r), grace) {
			// Busy connections are never past their grace, so they take turns with new ones.
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

// park calls wait with the request's connection set aside: meanwhile it holds
// no place, and is not closed for another. wait must not write the answer.
func (l *listener) park(w http.ResponseWriter, r *http.Request, wait func() error) error {
	conn := connOf(r)
	l.mu.Lock()
	if l.parked >= l.parkLimit {
		l.mu.Unlock()
		return fmt.Errorf("%w: %d are already waiting for an answer", errTooManyCallers, l.parkLimit)
	}
	l.parked++
	delete(l.graceEnds, conn)
	l.mu.Unlock()

	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.parked--
		l.graceEnds[conn] = time.Now().Add(answerGrace)
		if len(l.graceEnds) >= maxConnections {
			w.Header().Set("Connection", "close") // it is here only to take its answer
		}
	}()
	return wait()
}

type connKey struct{}

// withConn is for http.Server.ConnContext.
func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, beneathTLS(conn))
}

func connOf(r *http.Request) net.Conn { return r.Context().Value(connKey{}).(net.Conn) }

func beneathTLS(conn net.Conn) net.Conn {
	if secured, ok := conn.(*tls.Conn); ok {
		return secured.NetConn()
	}
	return conn
}
