package report

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/text"
)

// goodLines maps a line to the reports that it makes.
var goodLines = map[string]string{
	`{"address": "10.0.0.2:8080", "status": 200, "headers": {"x-ratelimit-remaining": "59"}, "at": 1767225599.25}`: "10.0.0.2:8080 200 X-Ratelimit-Remaining=59 age=750ms",
	`{"reservation": "r-7f3a", "status": 200, "headers": {}, "used": {"tokens": 812, "usd": "0.5", "other": "-"}}`: "r-7f3a 200 map[tokens:812 usd:0.5]",
	`{"service": "api", "node": "n1", "resource_id": "a", "status": 429, "from_a_later_release": [1]}`:             "api n1/a 429",
	`{"reservation": "r-1", "status": 0}`: "r-1 0",
	`{"address": "a:1", "status": 200, "headers": {"a": ["1", 2], "A": " 3 ", "b": null, "c": "\"x\";r=1"}}`: `a:1 200 A=1|2|3 C="x";r=1`,
	`{"address": "a:1", "status": 200, "at": 1767225700}`:                                                    "a:1 200 age=0s",
	`{"address": "a:1", "status": 200, "at": 1767225597, "age_s": 1}`:                                        "a:1 200 age=3s",
	`{"address": "a:1", "status": 200, "at": 0, "used": null}`:                                               "a:1 200",
	`{"address": "10.0.0.2", "status": 200}`:                                                                 "10.0.0.2 200",
	`{"reservation": "r-1", "status": 0, "open": true}`:                                                      "r-1 0 open",
	`{"address": "a:1", "status": 429, "body": {"retryDelay":"37s"}}`:                                        `a:1 429 {"retryDelay":"37s"}`,
	`{"address": "a:1, b:1", "status": "502, 429", "body": "wait 3s", "open": true}`:                         "a:1 502; b:1 429 open wait 3s",
	// HAProxy
	`{"address":"10.0.0.1:80","status":"200","at":"1767225599900e-3","headers":{"RateLimit":"-","Age":"0"}}`: "10.0.0.1:80 200 Age=0 age=100ms",
	`{"address":"2001:db8::1:8080","status":"200"}`:                                                          "[2001:db8::1]:8080 200",
	`{"address":"::ffff:10.0.0.1:80","status":"200"}`:                                                        "10.0.0.1:80 200",
	// nginx
	`{"address":"[::1]:80","status":"200","age_s":0.012,"headers":{"RateLimit":""}}`:              "[::1]:80 200 age=12ms",
	`{"address":"10.0.0.1:80, 10.0.0.2:80","status":"429, 200","headers":{"A":"1"}}`:              "10.0.0.1:80 429; 10.0.0.2:80 200 A=1",
	`{"address":"10.0.0.1:80, api","status":"429, 502","headers":{"Retry-After":"9"}}`:            "10.0.0.1:80 429 Retry-After=9",
	`{"address":"a:1, b:1 : [::1]:1","status":"429, 404 : 200","used":{"x":1},"reservation":"r"}`: "a:1 429; b:1 404; [::1]:1 r 200 map[x:1]",
	`{"address":"10.0.0.1:80, 10.0.0.2:80","status":"429, -"}`:                                    "10.0.0.1:80 429",
	`{"address":"10.0.0.1:80, 10.9.9.9:80","status":"429, 200","headers":{"A":"1"}}`:              "10.0.0.1:80 429",
}

func TestEachFormOfALine(t *testing.T) {
	for line, want := range goodLines {
		in, sink := newIntake()
		if answer, err := answerOf(in, []byte(line), arrival); err != nil || answer.Accepted != 1 || sink.seen() != want {
			t.Errorf("%s\ngives %q, %+v, %v\nwant  %q", line, sink.seen(), answer, err, want)
		}
	}
}

// numbered is n members of an object.
func numbered(n int) string {
	var members []string
	for i := range n {
		members = append(members, fmt.Sprintf(`"k%d":1`, i))
	}
	return strings.Join(members, ",")
}

const (
	named = `{"address":"a:1","status":200,`
	good  = `{"address":"a:1","status":200}`
)

var badLines = []struct {
	line    string
	outcome Outcome
	detail  string
}{
	{`[` + good + `]`, Malformed, "one on each line"},
	{named + `"headers":{"Authorization":"secret`, Malformed, "cut short"},
	{good + good, Malformed, "not valid JSON"},
	{`{"status":200}`, Malformed, "names no instance"},
	{`{"resource_id":"a","status":200}`, Malformed, "names no instance"},
	{`{"reservation":"r-1"}`, Malformed, "status is missing"},
	{`{"address":"a:1","status":null}`, Malformed, "status is missing"},
	{`{"address":"a:1","status":99}`, Malformed, "100 to 599"},
	{`{"address":["a:1"],"status":200}`, Malformed, "address must be"},
	{`{"address":"a:1, b:1","status":200}`, Malformed, "lists 2 attempts, but status lists 1"},
	{`{"address":"a:1, b:1","status":"429, ok"}`, Malformed, "100 to 599"},
	{`{"address":"` + strings.Repeat("a:1,", maxAttempts) + `a:1","status":200}`, Malformed, "limit of 64"},
	{named + `"at":1767225600000}`, Malformed, "milliseconds"},
	{named + `"age_s":"NaN"}`, Malformed, "age_s must be"},
	{named + `"age_s":-1}`, Malformed, "negative"},
	{named + `"headers":["secret"]}`, Malformed, "headers must be"},
	{named + `"headers":{"secret":{"a":1}}}`, Malformed, "each header must be"},
	{named + `"used":5}`, Malformed, "used must be"},
	{named + `"used":{"\u001b[2J":-1}}`, Malformed, `"\x1b[2J" must be a number`},
	{named + `"used":{"tokens":1e999}}`, Malformed, "must be a number"},
	{named + `"used":{"":1}}`, Malformed, "empty"},
	{named + `"used":{` + numbered(guard.MaxUnits+1) + `}}`, Malformed, "limit of 16"},
	{named + `"headers":{` + numbered(maxHeaders+1) + `}}`, TooManyHeaders, "limit of 128"},
	{named + `"x":"` + strings.Repeat("x", maxLineBytes) + `"}`, TooLong, "limit of 16 KiB"},
	{`{"address":"-:-","status":"503"}`, NoUpstream, "proxy's own"},
	{`{"address":"10.0.0.1:80","status":"-"}`, NoUpstream, "proxy's own"},
	{`{"address":"10.0.0.1:80","status":"-1"}`, NoUpstream, "proxy's own"},
	{`{"address":"api","status":"502"}`, NoUpstream, "proxy's own"},
	{`{"address":"","status":""}`, NoUpstream, "proxy's own"},
	{`{"address":"10.9.9.9\u001b:1","status":200}`, UnknownInstance, `10.9.9.9\x1b:1: no guarded instance`},
}

func TestABadLineIsNamedAndCostsTheOthersNothing(t *testing.T) {
	for _, c := range badLines {
		in, sink := newIntake()
		answer, err := answerOf(in, []byte(good+"\n\n"+c.line+"\n"+good+"\n"), arrival)
		if err != nil || answer.Accepted != 2 || len(answer.Ignored) != 1 || sink.seen() != "a:1 200; a:1 200" {
			t.Errorf("%.80s gives %+v, %v and %q", c.line, answer, err, sink.seen())
			continue
		}
		got := answer.Ignored[0]
		if got.Line != 3 || got.Reason != string(c.outcome) || !strings.Contains(got.Detail, c.detail) || strings.Contains(got.Detail, "secret") {
			t.Errorf("%.80s gives %+v, want line 3, %s and %q", c.line, got, c.outcome, c.detail)
		}
		if counts := in.Counts().Outcomes; !maps.Equal(counts, map[string]uint64{"accepted": 2, got.Reason: 1}) {
			t.Errorf("%.80s is counted as %v", c.line, counts)
		}
	}
}

func TestALineAtTheLimitsIsTaken(t *testing.T) {
	in, _ := newIntake()
	line := named + `"used":{` + numbered(guard.MaxUnits) + `},"headers":{` + numbered(maxHeaders) + `}`
	line += strings.Repeat(" ", maxLineBytes-len(line)-1) + "}"
	if answer, err := answerOf(in, []byte(line), arrival); err != nil || answer.Accepted != 1 {
		t.Errorf("got %+v, %v", answer, err)
	}
}

func TestABodyIsReadHoweverItWasSaved(t *testing.T) {
	const pretty = "\n{\r\n  \"address\": \"a:1\",\r\n\t\"status\": 200\r\n}\r\n"
	utf16 := testbed.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(good + "\r\n"))
	for _, body := range []string{pretty, "\uFEFF" + pretty, utf16, " " + good + " \r\n\r\n"} {
		in, sink := newIntake()
		if answer, err := answerOf(in, []byte(body), arrival); err != nil || len(answer.Ignored) > 0 || sink.seen() != "a:1 200" {
			t.Errorf("%q gives %+v, %v and %q", body, answer, err, sink.seen())
		}
	}
}

func TestALineKeepsNothingOfTheOneBefore(t *testing.T) {
	in, sink := newIntake()
	testbed.Must(answerOf(in, []byte(named+`"headers":{"A":"1"},"used":{"x":1},"age_s":1}`+"\n"+good), arrival))
	if want := "a:1 200 A=1 age=1s map[x:1]; a:1 200"; sink.seen() != want {
		t.Errorf("got %q, want %q", sink.seen(), want)
	}
}

func TestABodyPastALimitIsRefusedWhole(t *testing.T) {
	in, sink := newIntake()
	full := []byte(strings.Repeat(good+"\n", maxLines))
	if _, err := answerOf(in, append(full, good...), arrival); !errors.Is(err, ErrTooManyLines) {
		t.Errorf("one line too many gives %v", err)
	}
	in.bodyRate.SetLimit(1e-9) // so that no time that passes refills it
	for i, want := range []error{nil, nil, ErrRateLimited} {
		if _, err := answerOf(in, full, arrival); !errors.Is(err, want) {
			t.Errorf("body %d gives %v, want %v", i+1, err, want)
		}
	}
	if n := in.Counts().Outcomes[string(RateLimited)]; len(sink.reports) != 2*maxLines || n != maxLines {
		t.Errorf("%d reports were taken, and %d counted as refused", len(sink.reports), n)
	}
}

// requireSound checks what a Sink may rely on.
func requireSound(t *testing.T, reports []Report) {
	for _, r := range reports {
		sound := (&line{Report: r}).namesInstance() && !r.SentAt.After(arrival) && len(r.Used) <= guard.MaxUnits &&
			(r.Status == 0 && r.Reservation != "" || r.Status >= 100 && r.Status <= 599) && len(r.Header) <= maxHeaders
		for _, n := range r.Used {
			sound = sound && n >= 0 && n <= guard.MaxNeed
		}
		for name := range r.Header {
			sound = sound && name == http.CanonicalHeaderKey(name)
		}
		if !sound {
			t.Fatalf("the sink got %+v", r)
		}
	}
}

func FuzzBody(f *testing.F) {
	for line := range goodLines {
		f.Add([]byte(line))
	}
	for _, c := range badLines {
		f.Add([]byte(good + "\n" + c.line[:min(len(c.line), 300)]))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		in, sink := newIntake()
		answer, _ := answerOf(in, body, arrival)
		requireSound(t, sink.reports)
		if answer.Accepted > len(sink.reports) {
			t.Errorf("%d lines were accepted, but the sink got %d reports", answer.Accepted, len(sink.reports))
		}
		for _, ignored := range answer.Ignored {
			if ignored.Detail != text.Clean(ignored.Detail) {
				t.Errorf("the detail %q is not safe to show", ignored.Detail)
			}
		}
	})
}
