// Package etcd guards a catalog of registrations in etcd. Those keys belong to
// their owners, so it keeps a mirror of them for clients to read, less the
// withheld ones, and stores its records beside it.
package etcd

import (
	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
)

// Registry is one catalog in one etcd cluster.
type Registry struct{ adapters.Registry }

// New checks the settings. It does no network I/O.
func New(cfg Config, catalog Catalog, _ hclog.Logger) (*Registry, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	return &Registry{}, catalog.Validate()
}
