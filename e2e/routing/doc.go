// Package routing tests and measures what capsync's decisions do for clients,
// with the built binary, real Consul and real limiters. docs/benchmarks.md has
// the method and the figures.
package routing
