// Package limits tests and measures limits that nobody states, and limits on calls at once,
// with the built binary and real limiters. docs/benchmarks.md has the method and the figures.
package limits
