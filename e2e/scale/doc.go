// Package scale holds the benchmarks of the built binary on fleets of up to
// 10,000 instances, and the tests of what a fleet does to a daemon over time.
// It reads a process's costs from /proc, so it is for Linux.
package scale
