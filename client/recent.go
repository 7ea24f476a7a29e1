package client

import "sync"

const recentKeys = 10_000

// recent is a map that keeps at least the last recentKeys keys, and at most twice as many. Its zero value is ready.
type recent[V any] struct {
	mu           sync.Mutex
	newer, older map[string]V
}

func (r *recent[V]) put(key string, value V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || len(r.newer) == recentKeys {
		r.newer, r.older = map[string]V{}, r.newer
	}
	r.newer[key] = value
}

func (r *recent[V]) get(key string) V {
	r.mu.Lock()
	defer r.mu.Unlock()
	if value, ok := r.newer[key]; ok {
		return value
	}
	return r.older[key]
}
