// Package consul guards the services of a Consul cluster. It publishes each
// record as a health check of capsync's own, and never edits a registration.
package consul

import (
	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
)

// Registry is Consul as an adapters.Registry.
type Registry struct{ adapters.Registry }

// New checks the settings and reads the files that they name. It does no network I/O.
func New(cfg Config, _ hclog.Logger) (*Registry, error) { return &Registry{}, cfg.Validate() }
