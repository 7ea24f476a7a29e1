package testbed

import (
	"io"
	"net"
	"sync"
	"testing"
)

// Relay is a network path to one server that a test can take down, or turn into a black hole.
type Relay struct {
	// Addr is the host:port to use in place of the server's.
	Addr string

	mu        sync.Mutex
	cut, down bool
	open      []net.Conn
	heal      *sync.Cond
}

// StartRelay relays to a server until the test ends.
func StartRelay(t testing.TB, server string) *Relay {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	r := &Relay{Addr: listener.Addr().String()}
	r.heal = sync.NewCond(&r.mu)
	t.Cleanup(func() {
		_ = listener.Close()
		r.SetCut(false)
	})
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			r.connect(near, server)
		}
	}()
	return r
}

func (r *Relay) connect(near net.Conn, server string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.down {
		if far, err := net.Dial("tcp", server); err == nil {
			r.open = append(r.open, near, far)
			go r.pipe(near, far)
			go r.pipe(far, near)
			return
		}
	}
	_ = near.Close()
}

// SetDown closes every connection, and says whether new ones are closed too.
func (r *Relay) SetDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.open {
		_ = conn.Close()
	}
	r.down, r.open = down, nil
}

// SetCut stops or resumes all traffic. Connections stay open, and what was sent meanwhile arrives late.
func (r *Relay) SetCut(cut bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut = cut
	r.heal.Broadcast()
}

func (r *Relay) pipe(to, from net.Conn) {
	_, _ = io.Copy(to, heldReader{from, r})
	_ = to.Close()
}

// heldReader keeps what it has read for as long as the relay is cut.
type heldReader struct {
	from  io.Reader
	relay *Relay
}

func (h heldReader) Read(p []byte) (int, error) {
	n, err := h.from.Read(p)
	h.relay.mu.Lock()
	defer h.relay.mu.Unlock()
	for h.relay.cut {
		h.relay.heal.Wait()
	}
	return n, err
}
