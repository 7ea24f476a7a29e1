// Package ops tests the built binary as an operator meets it: under systemd's
// protocol, through signals and overrides, and out of its packages.
package ops
