package probe

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"
)

// plainTransport sends the commonest probe, a bare GET or HEAD over plain HTTP, on the caller's
// goroutine with net/http's writer and parser. An http.Transport keeps two goroutines and two buffers
// for each connection, and wakes both for each probe, which costs half as much again.
type plainTransport struct {
	dialer  *net.Dialer
	buffers sync.Pool

	mu     sync.Mutex
	idle   map[string][]*plainConn
	kept   int
	closed bool
}

// plainConn is a connection. While idle it has no goroutine and no buffer.
type plainConn struct {
	*net.TCPConn
	address string
	expiry  *time.Timer
}

// RoundTrip implements http.RoundTripper, for a request that may be sent twice.
func (t *plainTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	conn, full := t.take(request.URL.Host)
	if conn != nil {
		// A server may close an idle connection just as it is reused.
		if response, unanswered, err := t.send(conn, request); !unanswered {
			return response, err
		}
	}
	fresh, err := t.dialer.DialContext(request.Context(), "tcp", request.URL.Host)
	if err != nil {
		return nil, err
	}
	request.Close = full
	response, _, err := t.send(&plainConn{TCPConn: fresh.(*net.TCPConn), address: request.URL.Host}, request)
	return response, err
}

// plainBody is one answer on a connection, which closing it keeps or drops.
type plainBody struct {
	transport *plainTransport
	conn      *plainConn
	ctx       context.Context
	// unwatch stops ctx from closing the connection, and is false if it has.
	unwatch func() bool
	wire    cappedReader
	buffer  *bufio.ReadWriter
	content io.Reader
	// reusable says that the server keeps the connection, and ended that the whole answer is read.
	reusable, ended bool
}

func (t *plainTransport) send(conn *plainConn, request *http.Request) (response *http.Response, unanswered bool, err error) {
	b := &plainBody{transport: t, conn: conn, ctx: request.Context(), wire: cappedReader{r: conn, left: maxHeaderBytes}}
	b.unwatch = context.AfterFunc(b.ctx, func() { _ = conn.Close() })
	if b.buffer, _ = t.buffers.Get().(*bufio.ReadWriter); b.buffer == nil {
		b.buffer = bufio.NewReadWriter(bufio.NewReader(nil), bufio.NewWriter(nil))
	}
	b.buffer.Reader.Reset(&b.wire)
	b.buffer.Writer.Reset(conn)
	if err = request.Write(b.buffer.Writer); err == nil {
		err = b.buffer.Flush()
	}
	for err == nil && (response == nil || response.StatusCode/100 == 1 && response.StatusCode != http.StatusSwitchingProtocols) {
		response, err = http.ReadResponse(b.buffer.Reader, request) // to close its body would read an endless one: b is closed in its place
	}
	if err != nil {
		if _ = b.Close(); b.wire.left < 0 {
			err = headersTooLarge()
		}
		return nil, b.wire.left == maxHeaderBytes && b.ctx.Err() == nil, b.cause(err)
	}
	b.wire.left = math.MaxInt - 1 // a body's reader has its own limit
	b.content, b.ended = response.Body, response.Body == http.NoBody
	b.reusable = !request.Close && !response.Close && response.StatusCode != http.StatusSwitchingProtocols
	response.Body = b
	return response, false, nil
}

// cause tells a connection that the context closed from one that broke.
func (b *plainBody) cause(err error) error {
	if b.ctx.Err() != nil {
		return b.ctx.Err()
	}
	return err
}

func (b *plainBody) Read(p []byte) (int, error) {
	n, err := b.content.Read(p)
	if b.ended = errors.Is(err, io.EOF); err != nil && !b.ended {
		err = b.cause(err)
	}
	return n, err
}

func (b *plainBody) Close() error {
	clean := b.unwatch() && b.reusable && b.ended && b.buffer.Reader.Buffered() == 0
	b.transport.buffers.Put(b.buffer)
	if clean && b.transport.keep(b.conn) {
		return nil
	}
	return b.conn.Close()
}

// take gives the newest usable connection to an address. Without one, it says whether another could be kept.
func (t *plainTransport) take(address string) (conn *plainConn, full bool) {
	for {
		t.mu.Lock()
		conn, full = nil, t.kept >= maxKept
		if conns := t.idle[address]; len(conns) > 0 {
			conn = conns[len(conns)-1]
			t.forget(conn)
		}
		t.mu.Unlock()
		if conn == nil || conn.isQuiet() {
			return conn, full
		}
		_ = conn.Close()
	}
}

// isQuiet reports whether the server has neither closed an idle connection nor sent anything unasked.
func (c *plainConn) isQuiet() (quiet bool) {
	socket, err := c.SyscallConn()
	return err == nil && socket.Control(func(fd uintptr) {
		_, err := syscall.Read(int(fd), make([]byte, 1))
		quiet = errors.Is(err, syscall.EAGAIN)
	}) == nil && quiet
}

// keep turns a connection away when full: probes come round in order, so the oldest is the very next one needed.
func (t *plainTransport) keep(conn *plainConn) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || t.kept >= maxKept {
		return false
	}
	t.idle[conn.address] = append(t.idle[conn.address], conn)
	t.kept++
	conn.expiry = time.AfterFunc(maxIdleTime, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.forget(conn) {
			_ = conn.Close()
		}
	})
	return true
}

// forget takes a connection from the idle ones, if it is there. The caller holds the lock.
func (t *plainTransport) forget(conn *plainConn) bool {
	i := slices.Index(t.idle[conn.address], conn)
	if i < 0 {
		return false
	}
	conn.expiry.Stop()
	t.kept--
	if t.idle[conn.address] = slices.Delete(t.idle[conn.address], i, i+1); len(t.idle[conn.address]) == 0 {
		delete(t.idle, conn.address)
	}
	return true
}

func (t *plainTransport) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, conns := range t.idle {
		for _, conn := range conns {
			conn.expiry.Reset(0)
		}
	}
}
