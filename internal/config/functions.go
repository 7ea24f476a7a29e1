package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// functions offers env and file, with which secrets stay out of the config file.
func (d *decoder) functions() *hcl.EvalContext {
	return &hcl.EvalContext{Functions: map[string]function.Function{
		"env": d.fetcher("name", func(name string) (string, error) {
			value, ok := os.LookupEnv(name)
			if !ok {
				return "", fmt.Errorf("the environment variable %s is not set", name)
			}
			// An environment file saved on Windows leaves a carriage return behind.
			return strings.TrimRight(value, "\r\n"), nil
		}),
		"file": d.fetcher("path", func(path string) (string, error) { return readValue(d.resolve(path)) }),
	}}
}

func (d *decoder) fetcher(param string, fetch func(string) (string, error)) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Name: param, Type: cty.String}},
		Type:   function.StaticReturnType(cty.String),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			value, err := fetch(args[0].AsString())
			d.fetched = append(d.fetched, value)
			return cty.StringVal(value), err
		},
	})
}

// resolve makes a path independent of the working directory.
func (d *decoder) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(d.dir, path)
}

// readValue gives a file's text without the blanks and line ends that editors leave at its end.
func readValue(path string) (string, error) {
	content, err := readText(path)
	return strings.TrimRight(string(content), " \t\n"), err
}
