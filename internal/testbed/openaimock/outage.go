package openaimock

import (
	"net"

	"github.com/capsync/capsync/internal/testbed"
)

// Fail answers new requests with a 500, and charges nothing for them, until mend is called.
func (s *Server) Fail() (mend func()) {
	s.failing.Store(true)
	return func() { s.failing.Store(false) }
}

// Refuse takes no connection until mend is called. The answers that are under way are finished.
func (s *Server) Refuse() (mend func()) {
	_ = s.http.Listener.Close()
	s.http.Config.SetKeepAlivesEnabled(false)
	return func() {
		s.http.Config.SetKeepAlivesEnabled(true)
		listener := testbed.Must(net.Listen("tcp", s.http.Listener.Addr().String()))
		s.http.Listener = listener
		go func() { _ = s.http.Config.Serve(listener) }() // until Close
	}
}
