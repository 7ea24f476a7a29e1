package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/capsync/capsync/guard"
)

const (
	// statusOverloaded is Anthropic's.
	statusOverloaded = 529
	refusalBytes     = 2 << 10
)

type reservationKey struct{}

// call is one request to one endpoint, from its grant to its last report.
type call struct {
	t        *Transport
	ctx      context.Context
	id       string
	endpoint Endpoint
	need     guard.Amounts
	// failed is told of an ending that an SDK may retry.
	failed func()
	// renewEvery is 0 if the daemon takes no open reports.
	renewEvery time.Duration

	// reporting is held while a report is sent, so that the last one arrives last.
	reporting sync.Mutex
	// report names the call, and has what the daemon is yet to hear of it.
	report  Report
	renewal *time.Timer
	ended   bool
}

// send gives a successful response a body that ends the call, and ends any other call at once.
func (c *call) send(req *http.Request, rest string) (resp *http.Response, unsent bool, err error) {
	if c.renewEvery > 0 {
		c.update(func(*Report) { c.renewal = time.AfterFunc(c.renewEvery, c.renew) })
	}
	var connecting, connected atomic.Bool
	ctx := httptrace.WithClientTrace(context.WithValue(c.ctx, reservationKey{}, c.report.Reservation), &httptrace.ClientTrace{
		GetConn: func(string) { connecting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	req = req.WithContext(ctx)
	if resp, err = c.t.send(req, c.endpoint, rest); err != nil {
		unsent = connecting.Load() && !connected.Load()
		// An error from before the network is the caller's own, such as a header that is not valid.
		_, fromNetwork := errors.AsType[net.Error](err)
		c.end(func(r *Report) {
			r.Unsent, r.Inconclusive = unsent, errors.Is(ctx.Err(), context.Canceled) || !connecting.Load() && !fromNetwork
		})
		return nil, unsent, err
	}
	// net/http holds its own Response until the body ends, which would hide that the caller has dropped it.
	resp = new(*resp)
	resp.Request = cmp.Or(resp.Request, req)
	c.update(func(r *Report) {
		r.Status, r.Headers = resp.StatusCode, map[string]string{}
		for name, values := range resp.Header {
			r.Headers[name] = strings.Join(values, ", ")
		}
	})
	var refusal []byte
	switch status := resp.StatusCode; {
	case status/100 == 2:
		resp.Body = c.watch(resp)
		return resp, false, nil
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable || status == statusOverloaded:
		buffered := bufio.NewReader(resp.Body)
		refusal, _ = buffered.Peek(refusalBytes) // most are shorter
		resp.Body = &readCloser{buffered, resp.Body}
	}
	c.end(func(r *Report) { r.Body = string(refusal) })
	return resp, false, nil
}

func (c *call) update(change func(*Report)) {
	c.reporting.Lock()
	defer c.reporting.Unlock()
	change(&c.report)
}

// renew sends an open report in the background, ahead of any later report.
func (c *call) renew() {
	c.reporting.Lock()
	go func() {
		defer c.reporting.Unlock()
		if c.ended || c.renewEvery == 0 {
			return
		}
		c.renewal.Reset(c.renewEvery)
		open := c.report
		open.Open = true
		if c.t.report(c.ctx, open) {
			c.report.Headers = nil
		}
	}()
}

// end returns once the last report has been sent. Only the first ending counts.
func (c *call) end(ending func(*Report)) {
	c.update(func(r *Report) {
		if c.ended {
			return
		}
		c.ended = true
		if c.renewal != nil {
			c.renewal.Stop()
		}
		ending(r)
		if !r.Inconclusive && (r.Status == 0 || r.Status == http.StatusRequestTimeout || r.Status >= http.StatusInternalServerError) {
			c.failed()
		}
		c.t.report(c.ctx, *r)
	})
}

// report says whether the daemon answered. It does nothing for a call that the daemon knows nothing of.
func (t *Transport) report(ctx context.Context, report Report) bool {
	if report.Reservation == "" {
		return false
	}
	start := time.Now()
	// A request that was cancelled is reported too.
	answer, err := t.Client.Deliver(context.WithoutCancel(ctx), report)
	if isDown(err) {
		t.noteDown(start)
	}
	if lost := cmp.Or(err, answer.Lost()); lost != nil && (!report.Open || !isDown(err)) {
		cmp.Or(t.Logger, slog.Default()).Warn("capsync did not take a report", "error", lost)
	}
	return err == nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// watched is a response's body that ends its call when it is read, closed, cancelled or dropped.
type watched struct {
	io.ReadCloser
	call *call

	mu      sync.Mutex
	meter   meter
	unwatch func() bool
}

func (c *call) watch(resp *http.Response) io.ReadCloser {
	mediaType := strings.ToLower(resp.Header.Get("Content-Type"))
	stream := strings.HasPrefix(mediaType, "text/event-stream")
	if stream {
		c.renew()
	}
	stored := func(id string) { c.t.makers.put(id, c.id) }
	w := &watched{ReadCloser: resp.Body, call: c, meter: meter{stream: stream, json: strings.Contains(mediaType, "json"), stored: stored, usage: map[string]float64{}}}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unwatch = context.AfterFunc(c.ctx, func() { w.passed(nil, c.ctx.Err()) })
	handle := &readCloser{w, w}
	runtime.AddCleanup(handle, func(w *watched) { go w.Close() }, w)
	return handle
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	w.passed(p[:n], err)
	return n, err
}

func (w *watched) Close() error {
	w.mu.Lock() // else a Read that this interrupts would take it for a broken connection
	defer w.mu.Unlock()
	defer w.finish(context.Canceled)
	return w.ReadCloser.Close()
}

func (w *watched) passed(p []byte, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.meter.write(p)
	if err != nil || w.meter.complete || w.meter.failed {
		w.finish(err)
	}
}

// finish needs w.mu.
func (w *watched) finish(err error) {
	w.unwatch()
	w.call.end(func(r *Report) {
		w.meter.flush()
		r.Used = w.meter.used(w.call.need)
		switch {
		case w.meter.failed:
			r.Status, r.Used = http.StatusBadGateway, nil
		case w.meter.complete || errors.Is(err, io.EOF):
		case errors.Is(cmp.Or(w.call.ctx.Err(), err), context.Canceled):
			r.Inconclusive = w.meter.stream // any other answer was made whole, whether it is read or not
		default:
			r.Status, r.Used = 0, nil
		}
	})
}
