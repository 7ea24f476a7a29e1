package probe

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// maxIdle bounds the descriptors that one prober keeps between probes.
	maxIdle = 1000
	// maxIdleTime is shorter than the time after which NATs and load balancers forget a connection.
	maxIdleTime = 50 * time.Second
)

// origin is where a connection leads.
type origin struct {
	// address is host:port.
	address string
	tls     bool
}

// conn is a kept-alive connection. While idle it has no goroutine and no buffer.
type conn struct {
	net.Conn
	socket    syscall.RawConn
	idleSince time.Time
}

// isQuiet reports whether the peer has neither closed an idle connection nor sent anything unasked.
func (c *conn) isQuiet() bool {
	var readErr error
	err := c.socket.Control(func(fd uintptr) {
		var b [1]byte
		_, readErr = syscall.Read(int(fd), b[:])
	})
	return err == nil && errors.Is(readErr, syscall.EAGAIN)
}

// drop closes the socket. TLS's own farewell is left out, since it can block.
func (c *conn) drop() {
	if secured, ok := c.Conn.(*tls.Conn); ok {
		_ = secured.NetConn().Close()
		return
	}
	_ = c.Close()
}

// pool keeps idle connections. When full it turns new ones away: probes come
// round in order, so evicting the oldest would evict the very next one needed.
type pool struct {
	mu     sync.Mutex
	idle   map[origin][]*conn
	count  int
	closed bool
	// sweeper is pending while there are idle connections.
	sweeper *time.Timer
}

// take gives the newest usable connection to an origin, or nil.
func (p *pool) take(o origin) *conn {
	for {
		c := p.pop(o)
		if c == nil || c.isQuiet() {
			return c
		}
		c.drop()
	}
}

func (p *pool) pop(o origin) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns := p.idle[o]
	if len(conns) == 0 {
		return nil
	}
	last := len(conns) - 1
	c := conns[last]
	conns[last] = nil
	p.idle[o] = conns[:last]
	p.count--
	return c
}

func (p *pool) put(o origin, c *conn, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.count >= maxIdle {
		c.drop()
		return
	}
	if p.idle == nil {
		p.idle = map[origin][]*conn{}
	}
	c.idleSince = now
	p.idle[o] = append(p.idle[o], c)
	p.count++
	if p.sweeper == nil {
		p.sweepLater()
	}
}

func (p *pool) sweepLater() {
	p.sweeper = time.AfterFunc(maxIdleTime/10, func() { p.sweep(time.Now()) })
}

// sweep drops what has been idle too long, or everything once the pool is closed.
func (p *pool) sweep(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for o, conns := range p.idle {
		conns = slices.DeleteFunc(conns, func(c *conn) bool {
			stale := p.closed || now.Sub(c.idleSince) > maxIdleTime
			if stale {
				c.drop()
				p.count--
			}
			return stale
		})
		if p.idle[o] = conns; len(conns) == 0 {
			delete(p.idle, o)
		}
	}
	if p.sweeper != nil {
		p.sweeper.Stop()
	}
	if p.sweeper = nil; p.count > 0 {
		p.sweepLater()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.sweep(time.Now())
}
