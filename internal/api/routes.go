package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/internal/text"
)

var errTooLarge = errors.New("the body is larger than the limit")

type handlers struct {
	daemon  Daemon
	peers   Peered
	gate    *gate
	conns   *connections
	version string
	reports *report.Intake
	batches turns
}

func (h *handlers) routes(metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	handleUntimed := func(method, path string, handler http.HandlerFunc) {
		mux.HandleFunc(method+" "+path, handler)
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allow", method)
			writeError(w, http.StatusMethodNotAllowed, fmt.Errorf("this route takes %s, not %.20s", method, r.Method))
		})
	}
	handle := func(method, path string, handler http.HandlerFunc) {
		handleUntimed(method, path, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
			defer cancel()
			handler(w, r.WithContext(ctx))
		})
	}
	private := h.gate.private
	handle(http.MethodGet, "/v1/status", private(newTurns(maxListings).limit(h.status)))
	handle(http.MethodGet, "/v1/summary", private(h.summary))
	handleUntimed(http.MethodPost, "/v1/route", private(h.route)) // its time-out depends on the body
	handle(http.MethodDelete, "/v1/reservations/{id}", private(h.unreserve))
	handle(http.MethodPost, "/v1/reports", private(h.report))
	handle(http.MethodPost, PeersPath, private(h.peer))
	handle(http.MethodGet, "/metrics", private(newTurns(maxListings).limit(metrics.ServeHTTP)))
	handle(http.MethodGet, "/healthz", h.health(h.daemon.Ping))
	handle(http.MethodGet, "/readyz", h.health(func(context.Context) error { return h.daemon.Ready() }))
	handle(http.MethodGet, "/page/view", private(newTurns(maxListings).limit(h.view)))
	for path, name := range pageRoutes() {
		handle(http.MethodGet, path, pageFile(name))
	}
	mux.HandleFunc("/", notFound)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.conns.closeIfCrowded(w)
		mux.ServeHTTP(w, r)
	})
}

// health needs no token, since supervisors seldom can send one. Only a caller
// who has it learns what the problem is.
func (h *handlers) health(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), loopTimeout)
		defer cancel()
		switch err := check(ctx); {
		case err == nil:
			_, _ = io.WriteString(w, "ok\n")
		case h.gate.authorize(r) != nil:
			writeError(w, http.StatusServiceUnavailable, errors.New("the check fails: send the API token to learn why"))
		default:
			fail(w, err)
		}
	}
}

func notFound(w http.ResponseWriter, r *http.Request) {
	writeError(w, http.StatusNotFound, fmt.Errorf("there is no route %.100q", r.URL.Path))
}

// fail answers with the status that fits an error's cause.
func fail(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	switch granters, passed := errors.AsType[*client.Failure](err); {
	case passed:
		if status = granters.StatusCode; status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
	case errors.Is(err, daemon.ErrNotGranter):
		status = http.StatusMisdirectedRequest
	case errors.Is(err, daemon.ErrBadRequest):
		status = http.StatusBadRequest
	case errors.Is(err, errUnauthorized):
		w.Header().Set("WWW-Authenticate", `Bearer realm="capsync"`)
		status = http.StatusUnauthorized
	case errors.Is(err, daemon.ErrUnknownService), errors.Is(err, daemon.ErrUnknownReservation):
		status = http.StatusNotFound
	case errors.Is(err, errTooLarge), errors.Is(err, report.ErrTooManyLines):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, granting.ErrTooManyReservations), errors.Is(err, granting.ErrTooManyWaiters),
		errors.Is(err, errTooManyCallers), errors.Is(err, report.ErrRateLimited):
		w.Header().Set("Retry-After", "1")
		status = http.StatusTooManyRequests
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("the daemon did not answer in time: %w", err)
	case errors.Is(err, context.Canceled):
		err = fmt.Errorf("the daemon is stopping: %w", err)
	}
	writeError(w, status, err)
}

// readBody ignores Content-Type, which `curl -d` gets wrong.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength <= limit {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
		if err == nil {
			return body, nil
		}
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); !tooLarge {
			return nil, fmt.Errorf("%w: read the body: %w", daemon.ErrBadRequest, err)
		}
	}
	return nil, fmt.Errorf("%w of %d KiB", errTooLarge, limit>>10)
}

func writeError(w http.ResponseWriter, status int, err error) {
	writeJSON(w, status, client.Failure{Message: text.Clean(err.Error())})
}

func writeJSON[T any](w http.ResponseWriter, status int, v T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	abortOn(newEncoder(w).Encode(v))
}

// newEncoder leaves "<" in a directive readable. The content type and nosniff
// keep a browser from taking it as markup.
func newEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

// abortOn breaks the connection, so that half an answer can't pass for a whole one.
func abortOn(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}
