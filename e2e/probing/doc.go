// Package probing tests each kind of probe, the probes' manners, and the probe
// and receipt commands, through the built binary and a real Consul agent.
package probing
