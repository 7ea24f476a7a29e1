package config

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/json"

	"github.com/capsync/capsync/internal/text"
)

// filesOf gives the files that a path stands for, in order of name, and their folder as an absolute path.
func filesOf(path string) (files []string, dir string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		dir, err = filepath.Abs(filepath.Dir(path))
		return []string{path}, dir, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, "", err
	}
	for _, entry := range entries {
		// Editors' backups and package managers' leftovers have another ending. Lock files and a ConfigMap's own begin with a dot.
		ext := strings.ToLower(filepath.Ext(entry.Name()))
		if ext != ".hcl" && ext != ".json" || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		file := filepath.Join(path, entry.Name())
		// A broken link is kept, so that reading it fails: its services must not vanish unnoticed.
		if info, err := os.Stat(file); err != nil || info.Mode().IsRegular() {
			files = append(files, file)
		}
	}
	if len(files) == 0 {
		return nil, "", fmt.Errorf("the folder %s has no *.hcl or *.json file", path)
	}
	dir, err = filepath.Abs(path)
	return files, dir, err
}

// sameFolder is false if either doesn't exist.
func sameFolder(a, b string) bool {
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(x, y)
}

// readSource refuses an empty file. It is most likely a failed write, and on a reload would release its services.
func readSource(path string, inFolder bool) ([]byte, error) {
	source, err := readText(path)
	switch {
	case err != nil || len(bytes.TrimSpace(source)) > 0:
		return source, err
	case inFolder:
		return nil, fmt.Errorf("%s is empty: if that is meant, remove it or write a comment in it", path)
	}
	return nil, fmt.Errorf("%s is empty: for the defaults, leave out --config or write consul {}", path)
}

// readText refuses a file that is not text.
func readText(path string) ([]byte, error) {
	content, err := text.ReadFile(path)
	if bytes.IndexByte(content, 0) >= 0 {
		return nil, fmt.Errorf("%s is not text in UTF-8, or in UTF-16 with a byte-order mark", path)
	}
	return content, err
}

// parse reads the syntax that the file's extension names.
func parse(path string, source []byte) (hcl.Body, hcl.Diagnostics) {
	var fault string
	var at hcl.Pos
	isJSON := strings.EqualFold(filepath.Ext(path), ".json")
	if isJSON {
		source, fault, at = checkJSON(source)
	} else {
		tokens, _ := hclsyntax.LexConfig(source, path, hcl.InitialPos) // the parser reports its faults
		fault, at = checkTokens(tokens)
	}
	if fault != "" {
		return nil, hcl.Diagnostics{{Severity: hcl.DiagError, Summary: fault, Subject: &hcl.Range{Filename: path, Start: at}}}
	}
	var file *hcl.File
	var diags hcl.Diagnostics
	if isJSON {
		file, diags = json.Parse(source, path)
	} else {
		file, diags = hclsyntax.ParseConfig(source, path, hcl.InitialPos)
	}
	if diags.HasErrors() {
		// What follows the first syntax error is mostly its echo.
		return nil, diags[:1]
	}
	return file.Body, nil
}
