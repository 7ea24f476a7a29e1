package text

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestClean(t *testing.T) {
	for in, want := range map[string]string{
		"":                   "",
		`api-1 "a" \ <b>`:    `api-1 "a" \ <b>`,
		"支付/é ✓ \ufffd":      "支付/é ✓ \ufffd",
		"می\u200cخواهم":      "می\u200cخواهم",
		"a\r\nb\tc\x00\x7f":  `a\r\nb\tc\x00\x7f`,
		"\x1b[2J\u009b31m":   `\x1b[2J\u009b31m`,
		"a\u202eb\u2066c":    `a\u202eb\u2066c`,
		"a\u2028b\u200bc":    `a\u2028b\u200bc`,
		"caf\xe9 \xff\ufffd": `caf\xe9 \xff` + "\ufffd",
	} {
		if got := Clean(in); got != want {
			t.Errorf("Clean(%q) = %q, want %q", in, got, want)
		}
	}
}

func FuzzClean(f *testing.F) {
	f.Add("a\x1b]0;title\a\xc2")
	f.Add("\xe2\x80\n\xae")
	f.Fuzz(func(t *testing.T, s string) {
		got := Clean(s)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) || Clean(got) != got {
			t.Errorf("Clean(%q) = %q", s, got)
		}
	})
}

func TestDecode(t *testing.T) {
	for in, want := range map[string]string{
		"":                      "",
		"a\xff":                 "a\xff",
		"\xef\xbb\xbfaé":        "aé",
		"\xff\xfea\x00\xe9\x00": "aé",
		"\xfe\xff\x00a\x00\xe9": "aé",
	} {
		if got := string(Decode([]byte(in))); got != want {
			t.Errorf("Decode(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestReadGivesOneKindOfLineEnd(t *testing.T) {
	for _, in := range []string{"a\nb\n", "a\r\nb\r\n", "a\rb\r", "\xff\xfea\x00\r\x00\n\x00b\x00\r\x00"} {
		if got, err := Read(strings.NewReader(in), "the input", maxFileSize); string(got) != "a\nb\n" || err != nil {
			t.Errorf("%q gave %q, %v", in, got, err)
		}
	}
}

func TestCleanJSON(t *testing.T) {
	in, want := "{\n\"支\": \"\u009b\u202e\U000e0041\x7f\\n\"}", "{\n"+`"支": "\u009b\u202e\udb40\udc41\u007f\n"}`
	if got := string(CleanJSON([]byte(in))); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
