// Package api is the daemon's HTTP face: the JSON API, health routes, metrics
// and the status page. It holds no state about instances, and asks the daemon
// for each answer.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/journal"
	"github.com/capsync/capsync/internal/report"
)

// The limits on requests. docs/openapi.yaml states them.
const (
	maxHeaderBytes = 16 << 10
	maxBodyBytes   = 64 << 10
	// maxListings bounds the copies of the daemon's status that one route holds at one time.
	maxListings = 8
	// maxBatches bounds the bodies of reports held at one time. A small
	// body doesn't count, so that one client's report waits behind no batch.
	maxBatches, smallBodyBytes = 4, 16 << 10

	readTimeout = 10 * time.Second
	idleTimeout = 60 * time.Second
	// A route's wait is added to these two.
	answerTimeout = 30 * time.Second
	writeTimeout  = 60 * time.Second
	// loopTimeout is how long health checks and scrapes wait for the daemon.
	loopTimeout = 5 * time.Second
	// A stop takes up to shutdownGrace, and longer by shutdownGraceEach for each
	// connection, so that thousands of waiting callers all get their answer.
	shutdownGrace, shutdownGraceEach = time.Second, 500 * time.Microsecond
)

// Daemon is what the API asks of a *daemon.Daemon.
type Daemon interface {
	Ready() error
	Ping(ctx context.Context) error
	// Status may give slices and maps that other callers share, so nothing here changes them.
	// With an error it gives only the registries.
	Status(ctx context.Context, q client.Query) (client.Status, error)
	Summary() client.Summary
	Timeline(ctx context.Context, service string, keys []guard.Key) (journal.Timeline, error)
	Granter
}

// Config is how to listen.
type Config struct {
	Listen string
	// Token gives the bearer token. It is called for each request, so that the
	// token can be rotated. Nil means none, which only loopback allows.
	Token func() (string, error)
	// TLS is nil for plain HTTP.
	TLS     *tls.Config
	Version string
	// Reports takes the bodies of POST /v1/reports.
	Reports *report.Intake
}

// Server is a bound listener.
type Server struct {
	listener net.Listener
	conns    *connections
	http     *http.Server
}

// Listen binds the address. Requests wait until Serve is called. A Metrics
// belongs to one Server.
func Listen(cfg Config, d Daemon, m *Metrics, log hclog.Logger) (*Server, error) {
	addr, err := net.ResolveTCPAddr("tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("listen on %q: %w", cfg.Listen, err)
	}
	gate, err := newGate(addr.IP, cfg.Token, log)
	if err != nil {
		return nil, fmt.Errorf("listen on %q: %w", cfg.Listen, err)
	}
	tcp, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("%w (another capsync may be running: stop it, or set listen to another address)", err)
	}
	conns := newConnections()
	listener := netutil.LimitListener(tcp, conns.parkLimit+spareConnections)
	if cfg.TLS != nil {
		listener = tls.NewListener(listener, cfg.TLS)
	} else if !gate.loopback {
		log.Warn("the API listens off loopback without TLS, so its token crosses the network in the clear", "listen", cfg.Listen)
	}
	peers, ok := d.(Peered)
	if !ok {
		peers = noPeers{}
	}
	d = withReportCounts{d, cfg.Reports}
	h := &handlers{
		daemon: d, peers: peers, reports: cfg.Reports, gate: gate, conns: conns, version: cfg.Version,
		batches: newTurns(maxBatches),
	}
	return &Server{listener: listener, conns: conns, http: &http.Server{
		Handler:        gate.screen(h.routes(m.handler(d, cfg.Version, log))),
		ConnState:      conns.count,
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		ErrorLog:       log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}}, nil
}

// Addr is the address that was bound.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Serve answers requests until ctx ends, then frees the address and returns nil.
func (s *Server) Serve(ctx context.Context) error {
	s.http.BaseContext = func(net.Listener) context.Context { return ctx }
	failed := make(chan error, 1)
	go func() { failed <- s.http.Serve(s.listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve the API on %s: %w", s.Addr(), errors.Join(err, s.http.Close()))
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace+time.Duration(s.conns.open.Load())*shutdownGraceEach)
	defer cancel()
	if s.http.Shutdown(grace) != nil {
		_ = s.http.Close() // a slow caller must not hold up a stop
	}
	<-failed
	return nil
}
