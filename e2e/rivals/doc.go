// Package rivals measures agents in Python on capsync, on LiteLLM's Router and on OpenAI's SDK
// alone, on the same arrivals. `make bench-agents` runs it.
package rivals
