package openaimock

import (
	"crypto/sha256"
	"strings"
)

// As at OpenAI, a prompt is cached from 1,024 tokens on, in steps of 128, and counts against the rate all the same.
const cacheFrom, cacheStep = 1024, 128

// promptCache holds a hash of each cacheable beginning of a prompt. It forgets nothing, where OpenAI's lasts 5 to 10 minutes.
type promptCache map[[sha256.Size]byte]bool

// add keeps a prompt, and gives how many of its tokens were there already.
func (c promptCache) add(prompt string) (cached int) {
	var prefix [sha256.Size]byte
	for from, to := 0, cacheFrom; to*charsPerToken <= len(prompt); from, to = to, to+cacheStep {
		prefix = sha256.Sum256(append(prefix[:], prompt[from*charsPerToken:to*charsPerToken]...))
		if c[prefix] {
			cached = to
		}
		c[prefix] = true
	}
	return cached
}

func (s *Server) cached(messages []message) int {
	var prompt strings.Builder
	for _, m := range messages {
		prompt.WriteString(m.Content)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cache.add(prompt.String())
}
