package api

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/report"
)

// report answers once the reports are applied, so that the caller's next route sees them.
func (h *handlers) report(w http.ResponseWriter, r *http.Request) {
	var answer client.ReportAnswer
	taken, err := h.takeReports(w, r)
	if err == nil {
		err = h.conns.park(w, func() (err error) {
			answer, err = taken.Answer(r.Context())
			return err
		})
	}
	if err != nil {
		fail(w, err)
		return
	}
	writeJSON(w, http.StatusOK, answer)
}

// takeReports waits for its turn to hold a body, so that a flood grows no memory.
func (h *handlers) takeReports(w http.ResponseWriter, r *http.Request) (*report.Taken, error) {
	arrival := time.Now()
	// A body of no stated length may be large, and one past the limit is refused unread.
	if size := r.ContentLength; size < 0 || size > smallBodyBytes && size <= report.MaxBodyBytes {
		own, err := h.batches.take(w, r)
		if err != nil {
			return nil, err
		}
		defer own.end()
		r = r.WithContext(r.Context()) // net/http looks at the original's body
		r.Body = io.NopCloser(own)
	}
	body, err := readBody(w, r, report.MaxBodyBytes)
	if err != nil {
		return nil, err
	}
	return h.reports.Body(body, arrival)
}

// withReportCounts is a daemon whose status also counts the reports that never reached it.
type withReportCounts struct {
	Daemon
	reports *report.Intake
}

func (d withReportCounts) Status(ctx context.Context, q client.Query) (client.Status, error) {
	status, err := d.Daemon.Status(ctx, q)
	status.Reports = d.reports.Counts()
	return status, err
}
