// Package consul tests the built capsync binary against real Consul agents and
// really rate-limited servers: its main job, and what it does about faults.
package consul
