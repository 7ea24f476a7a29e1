package api

import "time"

// SetTimeouts sets the time to read a request, to write its answer, and to wait for the next.
func (s *Server) SetTimeouts(d time.Duration) {
	s.http.ReadTimeout, s.http.WriteTimeout, s.http.IdleTimeout = d, d, d
}
