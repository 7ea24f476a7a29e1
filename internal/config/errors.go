package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/internal/text"
)

// maxReported keeps the report on a file that is no config at all readable.
const maxReported = 20

// faults is the error for a wrong config: a line for each fault, in the order of reading.
type faults hcl.Diagnostics

func (f faults) Error() string {
	sorted := slices.Clone(f)
	slices.SortStableFunc(sorted, func(a, b *hcl.Diagnostic) int {
		return cmp.Or(cmp.Compare(a.Subject.Filename, b.Subject.Filename), cmp.Compare(a.Subject.Start.Byte, b.Subject.Start.Byte))
	})
	var lines []string
	for _, diag := range sorted[:min(len(sorted), maxReported)] {
		lines = append(lines, describe(diag))
	}
	if more := len(sorted) - maxReported; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(lines, "\n")
}

// describe gives file:line:column and the cause. It never shows the source
// line: any line can hold a secret, under a misspelt key too.
func describe(diag *hcl.Diagnostic) string {
	message := diag.Summary
	switch {
	case diag.Summary == "Invalid JSON keyword":
		// HCL would quote the word, which may be a secret.
		message = "This is not a JSON value: text needs double quotes, and a number must be finite."
	case diag.Summary == "Variables not allowed":
		message = `Text needs double quotes. Write env("NAME") for an environment variable, and $${ for a literal ${.`
	case diag.Detail != "":
		message += ": " + strings.ReplaceAll(diag.Detail, "\n", " ")
	}
	at := diag.Subject
	return text.Clean(fmt.Sprintf("%s:%d:%d: %s", at.Filename, max(1, at.Start.Line), max(1, at.Start.Column), message))
}

// lineOf names a line to a reader who is at another place.
func lineOf(at, from hcl.Range) string {
	if at.Filename == from.Filename {
		return fmt.Sprintf("line %d", at.Start.Line)
	}
	return fmt.Sprintf("%s:%d", at.Filename, at.Start.Line)
}

// hide takes out of a message what env and file gave: it may be a secret under
// the wrong key. A short value goes only where it is quoted, not out of every word.
func hide(message string, fetched []string) string {
	const short = 6
	for _, value := range fetched {
		value = strings.TrimSpace(value)
		quoted := strconv.Quote(value)
		if len(value) >= short {
			message = strings.NewReplacer(value, "(hidden)", quoted[1:len(quoted)-1], "(hidden)").Replace(message)
		} else if value != "" {
			message = strings.ReplaceAll(message, quoted, `"(hidden)"`)
		}
	}
	return message
}

// closest gives the known word that a given one is likely a slip for.
func closest(given string, known []string) (string, bool) {
	given = strings.ToLower(strings.TrimSpace(given))
	best, bestDistance := "", min(3, len(given))
	for _, word := range known {
		if distance := levenshtein.Distance(given, word, nil); distance < bestDistance {
			best, bestDistance = word, distance
		}
	}
	if best != "" {
		return best, true
	}
	const shortestPart = 4
	for _, word := range known {
		if min(len(given), len(word)) >= shortestPart && (strings.HasPrefix(word, given) || strings.HasPrefix(given, word)) {
			return word, true
		}
	}
	return "", false
}

// choose gives the known word that given is, in any letter case.
func choose[T ~string](given string, known ...T) (T, error) {
	var words []string
	for _, word := range known {
		if strings.EqualFold(strings.TrimSpace(given), string(word)) {
			return word, nil
		}
		words = append(words, string(word))
	}
	hint := ""
	if word, ok := closest(given, words); ok {
		hint = fmt.Sprintf(". Did you mean %q?", word)
	}
	return "", fmt.Errorf("%q is not one of %s%s", given, strings.Join(words, ", "), hint)
}
