package probe

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/capsync/capsync/guard"
)

// A secret is recognised by its start, so that it is found even when cut short.
const shortestSecret, secretPrefix = 6, 12

// secrets is the parts of a request that must not come back out in a reading.
// An instance chooses the names of its quotas, and may name one for the key it was sent.
type secrets []string

func secretsOf(headers map[string]string, path, body string) secrets {
	_, query, _ := strings.Cut(path, "?")
	unescaped, _ := url.QueryUnescape(query) // empty if it has no unescaped form
	sent := []string{query, unescaped, body}
	for name, value := range headers {
		if name == "Accept" || name == "Content-Type" || name == "Host" {
			continue
		}
		sent = append(sent, value)
		if basic, ok := strings.CutPrefix(value, "Basic "); ok {
			login, _ := base64.StdEncoding.DecodeString(basic) // as far as it decodes
			sent = append(sent, string(login))
		}
	}
	var s secrets
	for _, text := range sent {
		for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n\"',;:&=", r) }) {
			if part = squash(part); len(part) >= shortestSecret && !isEverydayWord(part) {
				s = append(s, part[:min(len(part), secretPrefix)])
			}
		}
	}
	slices.Sort(s)
	return slices.Compact(s)
}

// isEverydayWord is true of words that requests and quota names share by nature.
func isEverydayWord(word string) bool {
	return word == guard.UnitRequests || isDescriptive(word)
}

// squash keeps the letters and digits, in lower case: all that survives in a quota's name.
func squash(s string) string {
	return strings.Map(func(r rune) rune {
		if isAlphanumeric(r) {
			return r
		}
		return -1
	}, strings.ToLower(s))
}

func (s secrets) in(text string) bool {
	if len(s) == 0 {
		return false
	}
	text = squash(text)
	return slices.ContainsFunc(s, func(secret string) bool { return strings.Contains(text, secret) })
}

// conceal renames the quotas that repeat a secret.
func (s secrets) conceal(quotas []guard.Quota) {
	if len(s) == 0 {
		return
	}
	for i := range quotas {
		q := &quotas[i]
		if s.in(q.Name) {
			q.Name = "redacted"
		}
		if s.in(q.Unit) {
			q.Unit = "redacted"
		}
	}
	numberRepeats(quotas)
}
