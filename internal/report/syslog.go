package report

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	syslog "github.com/leodido/go-syslog/v4"
	"github.com/leodido/go-syslog/v4/auto"
	"github.com/leodido/go-syslog/v4/rfc3164"
	"github.com/leodido/go-syslog/v4/rfc5424"
	"golang.org/x/time/rate"

	"github.com/capsync/capsync/internal/text"
)

const (
	// maxDatagramBytes leaves room for syslog's framing around the longest line.
	maxDatagramBytes = maxLineBytes + 1<<10
	// warnEvery is how often each reason for ignoring a datagram is logged.
	warnEvery = 10 * time.Minute
)

// Syslog is a bound socket that takes a report in each datagram.
type Syslog struct {
	socket  *socket
	reader  *reader
	framing syslog.Machine
	rate    *rate.Limiter

	mu sync.Mutex
	// nextWarning is when each outcome may be logged again.
	nextWarning map[Outcome]time.Time
}

// ListenSyslog binds a host:port for UDP, or unix:// and a path. Datagrams wait until Serve is called.
func (in *Intake) ListenSyslog(address string) (*Syslog, error) {
	socket, err := listen(address)
	if err != nil {
		return nil, fmt.Errorf("listen for syslog on %s: %w", address, err)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.dropped = socket.dropped
	framing := auto.NewMachine(auto.WithRFC3164Options(rfc3164.WithRFC3339()))
	return &Syslog{socket: socket, reader: in.newReader(), framing: framing, rate: newRateLimit(), nextWarning: map[Outcome]time.Time{}}, nil
}

// Addr is the address that was bound.
func (s *Syslog) Addr() net.Addr { return s.socket.LocalAddr() }

// Serve reads until ctx ends, then frees the address and returns nil. It uses
// one goroutine and no queue, so a flood costs at most one core, and no memory.
func (s *Syslog) Serve(ctx context.Context) error {
	defer s.socket.close()
	stop := context.AfterFunc(ctx, func() { _ = s.socket.SetReadDeadline(time.Now()) })
	defer stop()
	datagram, warn := make([]byte, maxDatagramBytes+1), s.warn
	for {
		n, err := s.socket.Read(datagram)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read syslog on %s: %w", s.Addr(), err)
		}
		s.take(datagram[:n], time.Now(), warn)
	}
}

func (s *Syslog) take(datagram []byte, now time.Time, done func(*fault)) {
	if message, failed := s.unframe(datagram, now); failed != nil {
		s.reader.count(failed.outcome, 1)
		done(failed)
	} else {
		s.reader.take(message, now, done)
	}
}

// unframe gives the message of a datagram that is within the limits.
func (s *Syslog) unframe(datagram []byte, now time.Time) (string, *fault) {
	switch {
	case !s.rate.AllowN(now, 1):
		return "", &fault{RateLimited, RateLimited.Text()}
	case len(datagram) > maxDatagramBytes:
		return "", tooLong()
	}
	// The parser sees no more than the message's first brace: walking the rest would double the cost of a report.
	brace := bytes.IndexByte(datagram, '{')
	parsed, _ := s.framing.Parse(datagram[:brace+1]) // the error would quote the datagram
	var message *string
	switch m := parsed.(type) {
	case *rfc3164.SyslogMessage:
		message = m.Message
	case *rfc5424.SyslogMessage:
		message = m.Message
	}
	// An RFC 5424 message may begin with a byte-order mark.
	if message == nil || string(bytes.TrimSpace(text.Decode([]byte(*message)))) != "{" {
		return "", malformed("the datagram is no RFC 3164 or RFC 5424 message that holds a JSON object alone")
	}
	return string(bytes.TrimSpace(datagram[brace:])), nil
}

// warn leaves out a proxy's own answers, which are no fault of the set-up.
func (s *Syslog) warn(failed *fault) {
	if failed == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); failed.outcome != NoUpstream && !now.Before(s.nextWarning[failed.outcome]) {
		s.nextWarning[failed.outcome] = now.Add(warnEvery)
		s.reader.log.Warn("ignoring reports from syslog", "reason", string(failed.outcome), "detail", failed.detail)
	}
}
