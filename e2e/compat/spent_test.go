package compat

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

// spender has a budget of $100 for three endpoints, each with its own quotas. Nothing refills within a test.
const spender = `service "llm" {
  endpoint "a" { url = "http://127.0.0.1:1/a" }
  endpoint "b" { url = "http://127.0.0.1:2/b" }
  endpoint "c" { url = "http://127.0.0.1:3/c" }
  quota "usd" {
    limit   = 100
    window  = "720h"
    limiter = "fixed"
    scope   = "service"
  }
  quota "tokens" {
    limit   = 10000
    window  = "24h"
    limiter = "sliding"
  }
  quota "requests" {
    limit   = 1000
    window  = "720h"
    limiter = "bucket"
  }
}
`

// leftBehind is what a release stored for spender: files of data_dir, or keys of a registry.
type leftBehind struct {
	At    time.Time
	Items []item
}

// item has its bytes in Text, or in Gzip if they are compressed.
type item struct {
	Name string
	Text string `json:",omitempty"`
	Gzip []byte `json:",omitempty"`
}

// store is where a daemon keeps its counts and its endpoints' overrides.
type store struct {
	config string
	dump   func() []entry
	put    func(entry)
}

func inDataDir(t *testing.T) store {
	dir := t.TempDir()
	return store{
		config: fmt.Sprintf("data_dir = %q\n", dir),
		put:    func(e entry) { must(os.WriteFile(filepath.Join(dir, e.Key), []byte(e.Value), 0o600)) },
		dump: func() (all []entry) {
			for _, file := range testbed.Must(os.ReadDir(dir)) {
				all = append(all, entry{Key: file.Name(), Value: testbed.ReadFile(filepath.Join(dir, file.Name()))})
			}
			return all
		},
	}
}

func amongPeers(start func(*testing.T) registry) func(*testing.T) store {
	return func(t *testing.T) store {
		r := start(t)
		t.Cleanup(func() { must(r.adapter.Close()) })
		return store{config: r.Block() + inDataDir(t).config + "peers {\nadvertise = \"$LISTEN\"\n}\n", dump: r.dump, put: r.put}
	}
}

func TestWhatWasSpentAndOverriddenHolds(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) store{
		"data-dir.json":     inDataDir,
		"peers-consul.json": amongPeers(registries["consul-agent"]),
		"peers-etcd.json":   amongPeers(startEtcd),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachRelease(t, name, func(t *testing.T, of string) {
				var left leftBehind
				must(json.Unmarshal(fixture(of, name, func() []byte { return encode(spend(t, open(t))) }), &left))
				// As they are, the bytes open, though all that they hold may have run out.
				carryOn(t, open(t), left, 0).Kill()
				stillSpent(t, carryOn(t, open(t), left, time.Since(left.At)))
			})
		})
	}
}

// spend has a daemon spend $40, grant $10 that is never reported, and withhold c. Then it stops the daemon.
func spend(t *testing.T, s store) leftBehind {
	d := capsyncbed.StartReady(t, s.config+spender)
	awaitGrants(t, d)
	post(t, d, "/v1/reports", `{"service": "llm", "resource_id": "a", "status": 200, "used": {"usd": 30, "tokens": 8000, "requests": 100}}
{"service": "llm", "resource_id": "b", "status": 200, "used": {"usd": 10, "tokens": 1000, "requests": 700}}`)
	run(t, "override", "llm", "c", "withhold", "--for", "24h", "--config", d.Config)
	post(t, d, "/v1/route", `{"service": "llm", "need": {"usd": 10}, "priority": 100, "reserve": "10m"}`)
	stillSpent(t, d)
	if code := d.Stop(syscall.SIGTERM); code != 0 {
		t.Fatalf("the daemon exited with %d", code)
	}
	left := leftBehind{At: time.Now().UTC()}
	for _, e := range s.dump() {
		if strings.HasPrefix(e.Value, "\x1f\x8b") {
			left.Items = append(left.Items, item{Name: e.Key, Gzip: []byte(e.Value)})
		} else {
			left.Items = append(left.Items, item{Name: e.Key, Text: e.Value})
		}
	}
	return left
}

// carryOn starts a daemon on what a release left, with each time in that made later.
func carryOn(t *testing.T, s store, left leftBehind, later time.Duration) *capsyncbed.Daemon {
	for _, it := range left.Items {
		value := it.Text + string(it.Gzip)
		if later > 0 {
			value = it.postponed(later)
		}
		s.put(entry{Key: it.Name, Value: value})
	}
	d := capsyncbed.StartReady(t, s.config+spender)
	awaitGrants(t, d)
	return d
}

func (it item) postponed(by time.Duration) string {
	shift := func(text string) string {
		return regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`).ReplaceAllStringFunc(text, func(at string) string {
			return testbed.Must(time.Parse(time.RFC3339, at)).Add(by).Format(time.RFC3339Nano)
		})
	}
	if it.Gzip == nil {
		text := shift(it.Text)
		sum := crc32.ChecksumIEEE([]byte(gjson.Get(text, "counts").Raw))
		return regexp.MustCompile(`"crc32":\d+`).ReplaceAllString(text, fmt.Sprintf(`"crc32":%d`, sum))
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	testbed.Must(io.WriteString(w, shift(string(testbed.Must(io.ReadAll(testbed.Must(gzip.NewReader(bytes.NewReader(it.Gzip)))))))))
	must(w.Close())
	return packed.String()
}

// takers names the endpoints that would be granted a need. It reserves nothing.
func takers(t *testing.T, d *capsyncbed.Daemon, need string) string {
	answer := post(t, d, "/v1/route", fmt.Sprintf(`{"service": "llm", "need": {%s}, "priority": 100, "reserve": "0s"}`, need))
	return answer.Get("grants.#.resource_id").Raw
}

// awaitGrants waits for the election, if there is one.
func awaitGrants(t *testing.T, d *capsyncbed.Daemon) {
	post(t, d, "/v1/route", `{"service": "llm", "need": {"usd": 1}, "priority": 100, "reserve": "0s", "wait": "50s"}`)
}

// stillSpent holds a daemon to what spend did. Each need that is refused would fit c, or a count that was lost.
func stillSpent(t *testing.T, d *capsyncbed.Daemon) {
	testbed.Eventually(t, "the spend is counted, and the override obeyed", func() error {
		for need, want := range map[string]string{
			`"usd": 49, "tokens": 8900`:       `["b"]`,
			`"usd": 49, "requests": 890`:      `["a"]`,
			`"usd": 51`:                       `[]`,
			`"tokens": 9100`:                  `[]`,
			`"requests": 910`:                 `[]`,
			`"tokens": 2100, "requests": 310`: `[]`,
		} {
			if got := takers(t, d, need); got != want {
				return fmt.Errorf("a need of %s is granted on %s, want %s", need, got, want)
			}
		}
		return nil
	})
}
