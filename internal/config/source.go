package config

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/json"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a config file. The first also holds for each file that it reads.
const (
	maxFileSize = 1 << 20
	maxNesting  = 200
)

// readText gives a text file as UTF-8 with \n line ends, however it was saved.
func readText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, maxFileSize>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unmarkedEncoding(raw)), raw)
	if err != nil {
		return nil, fmt.Errorf("decode %s: %w", path, err)
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, fmt.Errorf("%s is not text in UTF-8 or UTF-16", path)
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
}

// unmarkedEncoding decodes a file that has no byte-order mark. UTF-16 shows by
// the zero byte in its first character.
func unmarkedEncoding(raw []byte) transform.Transformer {
	switch {
	case len(raw) >= 2 && raw[0] != 0 && raw[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	case len(raw) >= 2 && raw[0] == 0 && raw[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return transform.Nop
}

// parse reads either syntax. The content tells which: native HCL never begins with a brace.
func parse(path string, text []byte) (hcl.Body, hcl.Diagnostics) {
	if at, ok := tooDeep(text); ok {
		return nil, hcl.Diagnostics{{
			Severity: hcl.DiagError,
			Summary:  fmt.Sprintf("Brackets are nested deeper than the limit of %d", maxNesting),
			Subject:  &hcl.Range{Filename: path, Start: at},
		}}
	}
	var file *hcl.File
	var diags hcl.Diagnostics
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		file, diags = json.Parse(text, path)
	} else {
		file, diags = hclsyntax.ParseConfig(text, path, hcl.InitialPos)
	}
	if diags.HasErrors() {
		// What follows the first syntax error is mostly its echo.
		return nil, diags[:1]
	}
	return file.Body, nil
}

// tooDeep finds nesting that would exhaust the parser's stack, which on a
// reload would end the daemon.
func tooDeep(text []byte) (hcl.Pos, bool) {
	depth, at := 0, hcl.InitialPos
	for _, c := range text {
		switch c {
		case '(', '[', '{':
			if depth++; depth > maxNesting {
				return at, true
			}
		case ')', ']', '}':
			depth = max(0, depth-1)
		case '\n':
			at = hcl.Pos{Line: at.Line + 1}
		}
		at.Column++
	}
	return at, false
}
