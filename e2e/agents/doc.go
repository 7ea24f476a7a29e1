// Package agents tests the clients for Go, Python and JavaScript with OpenAI's own SDKs
// and the built daemon.
package agents
