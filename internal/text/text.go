// Package text handles text that came from outside capsync. It reads it
// however it was saved, and shows it so that it can't pass for anything else.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Clean makes s safe for a terminal or one log line. Control, line-breaking,
// bidirectional and invisible characters, and bytes that are not UTF-8, are
// shown as Go escapes. Cleaning twice changes nothing more.
func Clean(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, isUnsafe) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if isUnsafe(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

func isUnsafe(r rune) bool {
	// Persian, Indic scripts and emoji are spelled with the two joiners.
	const nonJoiner, joiner = '\u200c', '\u200d'
	switch {
	case r < utf8.RuneSelf:
		return unicode.IsControl(r)
	case r == nonJoiner || r == joiner:
		return false
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

// CleanJSON is Clean for encoded JSON: the value stays the same, and the
// characters that JSON allows but a terminal obeys are escaped.
func CleanJSON(data []byte) []byte {
	out := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if r < ' ' || !isUnsafe(r) { // in JSON, what is below a space is layout
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}
