package client

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"time"
)

const (
	// answerGrace is how long the daemon may take beyond a wait before it counts as down, and how long it then has to come back.
	answerGrace = 5 * time.Second
	retryPause  = 100 * time.Millisecond
)

// reportedHeader lists what may be sent, since no list of what is secret is ever whole.
var reportedHeader = regexp.MustCompile(`(?i)limit|quota|retry-after|^date$|^age$`)

// Deliver is Report for a caller's own call. It leaves out all headers but Date, Age and those of
// rate limits, and tries for 5 s, so that the report outlasts a restart of the daemon.
// An open report is tried once, since another follows it.
func (c *Client) Deliver(ctx context.Context, report Report) (ReportAnswer, error) {
	report.Headers = maps.Clone(report.Headers)
	maps.DeleteFunc(report.Headers, func(name, _ string) bool { return !reportedHeader.MatchString(name) })
	ctx, cancel := context.WithTimeout(ctx, answerGrace)
	defer cancel()
	for {
		answer, err := c.Report(ctx, report)
		if !isDown(err) || report.Open || !pause(ctx, retryPause) {
			return answer, err
		}
	}
}

// Lost says why a report had no effect, or is nil. A delayed report still arrives,
// and one that its service doesn't take has ended its reservation.
func (a ReportAnswer) Lost() error {
	for _, ignored := range a.Ignored {
		if ignored.Reason != "delayed" && ignored.Reason != "reports_off" {
			return &Failure{Message: ignored.Reason + ": " + ignored.Detail}
		}
	}
	return nil
}

// isDown is true for no answer in time, and for that of a daemon that is stopping.
func isDown(err error) bool {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure.StatusCode >= http.StatusInternalServerError
	}
	return errors.Is(err, ErrUnreachable) || errors.Is(err, context.DeadlineExceeded)
}

// pause waits before a retry. It is false if ctx ends first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
