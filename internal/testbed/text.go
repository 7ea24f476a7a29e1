package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Holds is nil when text has every part.
func Holds(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%s", part, text)
		}
	}
	return nil
}

// WantText fails the test unless text has every part.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	if err := Holds(text, parts...); err != nil {
		t.Error(err)
	}
}

// ReadFile is the content of a file that must exist.
func ReadFile(path string) string { return string(Must(os.ReadFile(path))) }

// WriteFile writes a file and the folders above it, and gives its path.
func WriteFile(t testing.TB, path, content string, mode os.FileMode) string {
	t.Helper()
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755)) //nolint:gosec // tests run programs as other users
	Check(t, os.WriteFile(path, []byte(content), mode))
	return path
}

// TempFile writes a file in a folder of its own, and gives its path.
func TempFile(t testing.TB, name, content string) string {
	t.Helper()
	return WriteFile(t, filepath.Join(t.TempDir(), name), content, 0o600)
}

// Shipped is a file of the checkout, by its path from the top.
func Shipped(path string) string { return ReadFile(filepath.Join(Must(Root()), path)) }

// Fenced matches a code block of the manual, and captures its language and its code.
var Fenced = regexp.MustCompile("(?ms)^```([^\n]*)\n(.*?)^```")

// Blocks gives the code of one language in a page of the manual, such as "docs/api.md".
func Blocks(page, language string) (code []string) {
	for _, m := range Fenced.FindAllStringSubmatch(Shipped(page), -1) {
		if m[1] == language {
			code = append(code, m[2])
		}
	}
	return code
}

// Block is the first of those that holds some text.
func Block(t testing.TB, page, language, holding string) string {
	t.Helper()
	for _, code := range Blocks(page, language) {
		if strings.Contains(code, holding) {
			return code
		}
	}
	t.Fatalf("%s has no %s block with %q", page, language, holding)
	return ""
}
