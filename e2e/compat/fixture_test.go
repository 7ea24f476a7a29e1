package compat

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"golang.org/x/tools/txtar"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

// current names the release whose manual is held. What a release stored is held for good.
const current = "afd00d3"

var release = flag.String("release", "", "make the current release's testdata from its source in this `folder`")

// TestMain has the tests run the release's binary, when they make the fixtures.
func TestMain(m *testing.M) {
	if flag.Parse(); *release != "" {
		binary := filepath.Join(testbed.Must(testbed.Root()), "bin", "capsync-release")
		build := exec.Command("go", "build", "-o", binary, "./cmd/capsync")
		build.Dir = *release
		if out, err := build.CombinedOutput(); err != nil {
			log.Fatalf("build the release: %v\n%s", err, out)
		}
		must(os.Setenv("CAPSYNC_BIN", binary))
	}
	m.Run()
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// fixture gives a file of a release's testdata. With -release, it first writes what produce gives for the current one.
func fixture(of, name string, produce func() []byte) []byte {
	path := filepath.Join("testdata", of, name)
	if *release != "" && of == current {
		must(os.MkdirAll(filepath.Dir(path), 0o755))
		must(os.WriteFile(path, produce(), 0o644))
	}
	return testbed.Must(os.ReadFile(path))
}

// eachRelease runs a test for the current release, and for each earlier one that has this fixture.
func eachRelease(t *testing.T, name string, test func(t *testing.T, of string)) {
	t.Run(current, func(t *testing.T) { test(t, current) })
	for _, path := range testbed.Must(filepath.Glob(filepath.Join("testdata", "*", name))) {
		if of := filepath.Base(filepath.Dir(path)); of != current && *release == "" {
			t.Run(of, func(t *testing.T) { test(t, of) })
		}
	}
}

// unpack writes the files of a txtar fixture into a new folder.
func unpack(t *testing.T, archive []byte) string {
	dir := t.TempDir()
	must(os.CopyFS(dir, testbed.Must(txtar.FS(txtar.Parse(archive)))))
	return dir
}

// keepsFacts fails unless today's facts, one to a line, come to include all of the release's.
func keepsFacts(t *testing.T, of, name string, facts func() []string) {
	t.Helper()
	released := fixture(of, name, func() []byte {
		return []byte(strings.Join(slices.Compact(slices.Sorted(slices.Values(facts()))), "\n") + "\n")
	})
	want := strings.Split(strings.TrimSpace(string(released)), "\n")
	testbed.Eventually(t, "all of "+name+" still holds", func() error { return includes(facts(), want) })
}

func includes(got, want []string) error {
	lost := slices.DeleteFunc(slices.Clone(want), func(fact string) bool { return slices.Contains(got, fact) })
	if len(lost) > 0 {
		return fmt.Errorf("the release had these:\n%s", strings.Join(lost, "\n"))
	}
	return nil
}

// leaves gives a fact for each number, string and boolean in JSON: its path, and what describe says of it.
func leaves(path string, value gjson.Result, describe func(path string, leaf gjson.Result) string) []string {
	if !value.IsObject() && !value.IsArray() {
		return []string{path + " " + describe(path, value)}
	}
	var facts []string
	for key, child := range value.ForEach {
		step := "." + key.Str
		if value.IsArray() {
			step = "[]"
		}
		facts = append(facts, leaves(path+step, child, describe)...)
	}
	return facts
}

// values is every field of JSON, with its value.
func values(data string) []string {
	return leaves("", gjson.Parse(data), func(_ string, leaf gjson.Result) string { return leaf.String() })
}

// shape is the fields of JSON, with their types, and the values of those that are codes or names.
// It leaves out the fields that come and go with timing, which TestTheAPIKeepsItsFields holds.
func shape(label, data string) []string {
	facts := leaves(label+" ", gjson.Parse(data), func(path string, leaf gjson.Result) string {
		switch path[strings.LastIndexByte(path, '.')+1:] {
		case "v", "service", "resource_id", "instance", "verdict", "routing", "reason", "unknown_reason":
			return "= " + leaf.Raw
		case "burn_per_s", "current_traffic_estimate_pct", "leaving", "window_s", "instances[]":
			return "varies"
		}
		if leaf.IsBool() {
			return "boolean"
		}
		return strings.ToLower(leaf.Type.String())
	})
	return slices.DeleteFunc(facts, func(fact string) bool {
		return strings.HasSuffix(fact, " varies") || strings.Contains(fact, ".changes[]")
	})
}

func encode[T any](v T) []byte { return append(testbed.Must(json.MarshalIndent(v, "", "  ")), '\n') }

// source is the folder of the code under test.
func source() string { return cmp.Or(*release, "../..") }

// run gives the output of a command that must succeed.
func run(t *testing.T, args ...string) string {
	t.Helper()
	result := capsyncbed.Run(t, args...)
	if result.Code != 0 {
		t.Fatalf("capsync %q: exit status %d:\n%s", args, result.Code, result.Stderr)
	}
	return result.Stdout
}
