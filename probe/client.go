package probe

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/capsync/capsync/guard"
)

// An unread body is drained to keep its connection only if it is small and all but here.
const (
	maxDrainBytes = 32 << 10
	maxDrainWait  = 2 * time.Millisecond
)

// client makes HTTP/1.1 exchanges on the caller's goroutine, with net/http's
// own writer and parser. An http.Transport would keep two goroutines and two
// buffers for each connection, and wake both for each probe. It follows no
// redirect and uses no proxy, so the address that is judged is the one reached.
type client struct {
	dialer net.Dialer
	tls    *tls.Config
	// request tells the parser the method, and so whether a body follows.
	request *http.Request
	// repeatable is false for requests that may be billed.
	repeatable bool
	pool       pool
	readers    sync.Pool
}

func newClient(cfg Config, tlsConfig *tls.Config) *client {
	c := &client{tls: tlsConfig, request: &http.Request{Method: cfg.method()}, repeatable: !cfg.MayBeBilled()}
	c.dialer.KeepAlive = -1 // idle connections go before TCP's keep-alive would matter
	if !cfg.AllowLinkLocal {
		c.dialer.Control = func(_, address string, _ syscall.RawConn) error { return refuseLinkLocal(address) }
	}
	c.readers.New = func() any { return bufio.NewReader(nil) }
	return c
}

// exchange is one request on one connection. It must be finished.
type exchange struct {
	client   *client
	origin   origin
	conn     *conn
	wire     cappedReader
	reader   *bufio.Reader
	response *http.Response
	// unwatch stops a cancelled context from cutting the connection, and is false if it has.
	unwatch func() bool
}

// send writes a request and reads the answer's headers.
func (c *client) send(ctx context.Context, o origin, request []byte, deadline time.Time) (*exchange, *failure) {
	if err := ctx.Err(); err != nil {
		return nil, networkFailure(err)
	}
	if kept := c.pool.take(o); kept != nil {
		x, err := c.sendOn(ctx, kept, o, request, deadline)
		if err == nil {
			return x, nil
		}
		// A server may close an idle connection just as it is reused.
		if untouched := x.wire.left == maxHeaderBytes; !untouched || !c.repeatable || isTimeout(err) {
			return nil, x.failure(err)
		}
	}
	fresh, fault := c.dial(ctx, o, deadline)
	if fault != nil {
		return nil, fault
	}
	x, err := c.sendOn(ctx, fresh, o, request, deadline)
	if err != nil {
		return nil, x.failure(err)
	}
	return x, nil
}

func (c *client) dial(ctx context.Context, o origin, deadline time.Time) (*conn, *failure) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	plain, err := c.dialer.DialContext(ctx, "tcp", o.address)
	if err != nil {
		return nil, networkFailure(err)
	}
	fresh := &conn{Conn: plain}
	if fresh.socket, err = plain.(*net.TCPConn).SyscallConn(); err != nil {
		fresh.drop()
		return nil, networkFailure(err)
	}
	if !o.tls {
		return fresh, nil
	}
	config := c.tls.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(o.address) // the endpoint joined it
	}
	secured := tls.Client(plain, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		fresh.drop()
		if isTimeout(err) {
			return nil, networkFailure(err)
		}
		return nil, tlsFailure(err)
	}
	fresh.Conn = secured
	return fresh, nil
}

// sendOn finishes the exchange itself if it fails.
func (c *client) sendOn(ctx context.Context, on *conn, o origin, request []byte, deadline time.Time) (*exchange, error) {
	x := &exchange{client: c, origin: o, conn: on, wire: cappedReader{r: on, left: maxHeaderBytes}}
	x.reader = c.readers.Get().(*bufio.Reader)
	x.reader.Reset(&x.wire)
	x.unwatch = context.AfterFunc(ctx, on.drop)
	err := on.SetDeadline(deadline)
	if err == nil {
		_, err = on.Write(request)
	}
	for err == nil && (x.response == nil || x.response.StatusCode/100 == 1) {
		x.response, err = http.ReadResponse(x.reader, c.request) //nolint:bodyclose // Close would read an endless body; finish ends it
	}
	if err != nil {
		x.finish()
		if ctx.Err() != nil {
			err = ctx.Err()
		} else if !time.Now().Before(deadline) {
			err = context.DeadlineExceeded // the parser reports a line cut short as malformed
		}
		return x, err
	}
	x.wire.left = math.MaxInt - 1 // a body's reader has its own limit
	return x, nil
}

// hurry brings the deadline forward.
func (x *exchange) hurry(deadline time.Time) {
	_ = x.conn.SetReadDeadline(deadline) // fails only on a closed connection, as will the read
}

// finish keeps the connection if the answer can be read to its end at once, and else closes it.
func (x *exchange) finish() {
	reusable := x.drain()
	if x.unwatch() && reusable {
		x.client.pool.put(x.origin, x.conn, time.Now())
	} else {
		x.conn.drop()
	}
	x.reader.Reset(nil)
	x.client.readers.Put(x.reader)
}

func (x *exchange) drain() bool {
	r := x.response
	if r == nil || r.Close {
		return false
	}
	if r.Body != http.NoBody {
		if r.ContentLength < 0 || r.ContentLength > int64(x.reader.Buffered()) {
			x.hurry(time.Now().Add(maxDrainWait))
		}
		if _, err := io.Copy(io.Discard, &cappedReader{r: r.Body, left: maxDrainBytes}); err != nil {
			return false
		}
	}
	return x.reader.Buffered() == 0
}

// failure names why no headers came. The parser's errors quote the answer, so they are not passed on.
func (x *exchange) failure(err error) *failure {
	op, onSocket := errors.AsType[*net.OpError](err)
	switch {
	case x.wire.left < 0:
		return fail(ReasonHeadersTooLarge, "the headers are larger than the limit of %d KiB", maxHeaderBytes>>10)
	case onSocket && op.Op == "remote error":
		return tlsFailure(err) // TLS 1.3 refuses a client's certificate after the handshake
	case onSocket || isTimeout(err):
		return networkFailure(err)
	case x.wire.left == maxHeaderBytes:
		return &failure{ReasonBadResponse, "the connection was closed without an answer"}
	}
	return &failure{ReasonBadResponse, "the answer is not HTTP/1: check the scheme and the port"}
}

func networkFailure(err error) *failure {
	if own, ok := errors.AsType[*failure](err); ok {
		return own
	}
	if errors.Is(err, context.Canceled) {
		return &failure{guard.ReasonNotProbed, "the probe was cancelled"}
	}
	if isTimeout(err) {
		return &failure{ReasonTimeout, "no answer came within the probe's timeout"}
	}
	// Without the local port, the detail stays the same from one probe to the next.
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return fail(ReasonUnreachable, "cannot look up %s: %s", lookup.Name, lookup.Err[strings.LastIndex(lookup.Err, ": ")+1:])
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return fail(ReasonUnreachable, "cannot reach the instance: %v", err)
}

func tlsFailure(err error) *failure {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return fail(ReasonTLS, "TLS failed (check the scheme and the tls block): %.200s", err.Error())
}

func isTimeout(err error) bool {
	slow, ok := errors.AsType[net.Error](err)
	return ok && slow.Timeout() || errors.Is(err, context.Canceled)
}
