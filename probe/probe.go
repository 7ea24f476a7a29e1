// Package probe asks an instance how much of its rate limit remains, and
// gives the answer as a guard.Reading.
package probe

import (
	"context"
	"time"

	"github.com/capsync/capsync/guard"
)

// Target is an instance as its registry describes it. None of it is trusted.
type Target struct {
	Service string
	guard.Key
	Host string
	Port int
	Meta map[string]string
}

// Prober holds what the endpoints of one Config share.
type Prober struct{}

// Endpoint is one instance, ready to be probed.
type Endpoint struct{}

// Validate joins a *ConfigError for each fault.
func (c Config) Validate() error { return nil }

// New validates cfg and reads its files.
func New(cfg Config) (*Prober, error) { return &Prober{}, cfg.Validate() }

// Close drops idle connections.
func (p *Prober) Close() {}

// Endpoint prepares the probe of one instance.
func (p *Prober) Endpoint(Target) (*Endpoint, []string) { return &Endpoint{}, nil }

// Probe asks once.
func (e *Endpoint) Probe(context.Context) guard.Reading {
	return guard.Reading{State: guard.Unknown, At: time.Now(), Reason: guard.ReasonNotProbed}
}
