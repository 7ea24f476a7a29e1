// Package grants tests the built binary as callers that ask first meet it, with default settings:
// endpoints that fail, waits, the queue, and money that must be counted once.
package grants
