//go:build interop

package agents

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// served is the ending of any call that went well.
const served = `200( \w+=\d+)+`

// withEachSDK holds what depends on an SDK's habits.
var withEachSDK = map[string]func(*pair){
	"goes where it is granted, and reports what was used": func(p *pair) {
		p.Options = options{Wait: "20s", Priority: 90, Caller: "planner"}
		if log := p.answered().Log; log != "" {
			p.Errorf("logged %q", log)
		}
		p.went(0, 1)
		p.ended(p.stated())
		name, want := "Authorization", "Bearer "+p.away.key
		// Anthropic's SDK for Python uses this header, and that for JavaScript the usual one.
		if p.away.requests()[0].Header.Get("X-Stainless-Lang") == "python" && p.SDK == "anthropic" {
			name, want = "X-Api-Key", p.away.key
		}
		if sent := p.away.requests()[0]; sent.Header.Get(name) != want || "http://"+sent.Host != p.away.URL {
			p.Errorf("sent %v to %s", sent.Header, sent.Host)
		}
		ask := p.lastAsk()
		if ask.Need["output_tokens"] != 50 || ask.Need["input_tokens"] < 5 || ask.Priority != 90 || ask.Caller != "planner" || ask.WaitDuration().Round(1e10) != 2e10 || ask.Session == "" || !ask.FirstTurn {
			p.Errorf("asked %+v", ask)
		}
		if reports := p.allReports(); len(reports) != 1 || header(reports[0]).Get("X-Ratelimit-Remaining-Requests") != "9999" {
			p.Errorf("reported %+v", reports)
		}
	},
	"reports a stream's headers at once, and its use at the end": func(p *pair) {
		p.Stream = true
		p.away.will(func(e *exchange) {
			e.events(e.wire.head...)
			after(p.hasOpenReports(1), func(e *exchange) { e.events(e.wire.tail...) })(e)
		})
		p.answered()
		want := p.stated()
		if p.API == "chat" && !p.away.requests()[0].asked.Options.Usage {
			want = "200 " + p.input() + " out=6"
		}
		p.ended(want)
		if open := p.openReports()[0]; open.Status != http.StatusOK || header(open).Get("X-Ratelimit-Remaining-Requests") != "9999" || len(p.lastReports()[0].Headers) > 0 {
			p.Errorf("reported %+v", p.allReports())
		}
	},
	"ends a stream that is cancelled":     func(p *pair) { p.leaves("cancel", "3") },
	"ends a stream that is closed unread": func(p *pair) { p.leaves("close", "[03]") },
	"ends a stream that is forgotten":     func(p *pair) { p.leaves("drop", "[03]") },
	"reports an error after a 200, and does not repeat the call": func(p *pair) {
		p.Stream = true
		p.away.will(failsMidway)
		p.fails("The server had an error")
		p.eventuallyEnded("502")
		p.went(0, 1)
	},
	"reports a stream that breaks, and does not repeat the call": func(p *pair) {
		p.Stream = true
		p.away.will(breaksMidway)
		p.fails("")
		p.ended("0")
		p.went(0, 1)
	},
	"takes a refused call to the idle endpoint, by itself": func(p *pair) {
		p.NoRetries = true
		p.away.will(answers(http.StatusTooManyRequests, "Retry-After", "40"))
		p.answered()
		p.went(1, 1)
		p.ended("429", p.stated())
		if refusal := p.lastReports()[0]; header(refusal).Get("Retry-After") != "40" || len(refusal.Body) != 2048 || !strings.Contains(refusal.Body, "says 429") {
			p.Errorf("reported %+v", refusal)
		}
	},
	"leaves a 500 to the SDK, whose retry goes elsewhere": func(p *pair) {
		p.away.will(answers(http.StatusInternalServerError))
		p.answered()
		p.went(1, 1)
		p.ended("500", p.stated())
		if body := p.lastReports()[0].Body; body != "" {
			p.Errorf("reported the body %q", body)
		}
		p.answered()
		p.went(1, 2)
	},
	"leaves a lost answer to the SDK, whose retry goes elsewhere": func(p *pair) {
		p.away.will(hangsUp)
		p.answered()
		p.went(1, 1)
		p.ended("0", p.stated())
	},
	"repeats nothing that may have been billed": func(p *pair) {
		p.NoRetries = true
		p.Library = "aiohttp" // on which Anthropic's SDK for asyncio calls a lost answer a ConnectTimeout
		p.away.will(answers(http.StatusBadGateway), hangsUp)
		p.fails("502")
		p.Prompt += " again" // from an SDK that doesn't mark its retries, the same request would be taken for one
		p.fails("")
		p.went(0, 2)
		p.ended("502", "0")
	},
	"says why there is no room, and is not retried": func(p *pair) {
		p.tell("home", http.StatusTooManyRequests, map[string]string{"Retry-After": "40"})
		p.tell("away", http.StatusTooManyRequests, map[string]string{"Retry-After": "40"})
		p.Options.Wait = "50ms"
		out := p.fails("has no room")
		if !strings.Contains(out.Error, "home") && !strings.Contains(out.Error, "away") || strings.Contains(out.Error, "capsync_error") || len(p.asks()) != 1 {
			p.Errorf("after %d asks, the error is %q", len(p.asks()), out.Error)
		}
		p.went(0, 0)
	},
	"says that the daemon is down, and is not retried": func(p *pair) {
		p.answered()
		p.daemon.Kill()
		p.Service, p.Options.Wait = "never-granted", "0s"
		p.failsNamingTheOption("may have a budget")
		if asks := p.asks(); len(asks) != 2 {
			p.Errorf("asked %+v", asks)
		}
		p.Service = service
		p.answered()
		p.went(0, 2)
	},
}

// withATimer is for the languages in which an SDK's time-out and its caller's cancellation reach the client in the same way.
var withATimer = map[string]func(*pair){
	"holds the SDK's time-out against the endpoint": func(p *pair) { p.givesUp(&p.TimeoutMS, "0") },
	"holds a cancellation against nobody":           func(p *pair) { p.givesUp(&p.CancelMS, "0 inconclusive") },
}

// withOpenAI holds the APIs that only OpenAI's own SDKs are asked to speak.
var withOpenAI = map[string]func(*pair){
	"completions": func(p *pair) {
		p.API = "completions"
		p.answered()
		p.Stream = true
		p.answered()
		p.went(0, 2)
		p.ended(p.stated(), "200 "+p.input()+" out=6")
	},
	"responses": func(p *pair) {
		p.API = "responses"
		p.answered()
		p.Stream = true
		p.answered()
		p.away.will(failsMidway)
		p.drive(p.T, p.call) // the SDKs hand this failure on as an event
		p.went(0, 3)
		p.ended(p.stated(), p.stated(), "502")
	},
	"embeddings": func(p *pair) {
		p.API = "embeddings"
		p.says("0.5")
		p.went(0, 1)
		p.ended("200 in=11 out=0")
	},
}

// withRawRequests holds the rest.
var withRawRequests = map[string]func(*pair){
	"estimates each request in the file": (*pair).estimatesTheFile,
	"reads what was used, however a vendor states it": func(p *pair) {
		var want []string
		for answer, ending := range map[string]string{
			// xAI's reasoning is only in the total, and a gateway to Anthropic counts the cache in the prompt too.
			`{"usage": {"prompt_tokens": 32, "completion_tokens": 9, "total_tokens": 135}}`: "200 in=32 out=103",
			`{"usage": {"prompt_tokens": 111, "completion_tokens": 7, "total_tokens": 118,
				"cache_creation_input_tokens": 3, "cache_read_input_tokens": 100}}`: "200 in=111 out=7",
			`{"choices": [{"message": {"content": "Twelve bytes"}}]}`: `200 in=\d+ out=3`,
			`{"status": "queued", "output": [], "usage": null}`:       "200",
			`{"error": {"message": "The provider is down"}}`:          "502",
		} {
			p.post("/chat/completions", fmt.Sprintf(`{"seed": %d}`, len(want)))
			p.away.will(func(e *exchange) { e.whole(http.StatusOK, answer) })
			p.says(answer)
			want = append(want, ending)
			p.ended(want...)
		}
	},
	"keeps a stored prompt at home, but not what metadata names": func(p *pair) {
		p.post("/responses", `{"prompt": {"id": "pmpt_1"}}`)
		p.answered()
		p.went(1, 0)
		p.post("/responses", `{"input": "private", "metadata": {"conversation": "7"}, "tools": [{"container": {"type": "auto"}}]}`)
		p.answered()
		p.went(1, 1)
	},
	"takes the caller's own need, for any path": func(p *pair) {
		p.Need = guard.Amounts{"requests": 1, "images": 2}
		p.post("/images/generations?size=2", `{"prompt": "private"}`)
		p.says("file-1")
		p.went(0, 1)
		p.ended("200")
		if got, uri := p.lastAsk().Need, p.away.requests()[0].RequestURI; !maps.Equal(got, p.Need) || uri != "/v1/images/generations?size=2" {
			p.Errorf("asked for %v, and sent to %s", got, uri)
		}
	},
	"puts the key in the header that was used, and drops other credentials": func(p *pair) {
		p.Headers = map[string]string{"Api-Key": p.Key, "Idempotency-Key": "kept", "Anthropic-Beta": "kept"}
		for _, name := range []string{"Cookie", "OpenAI-Organization", "OpenAI-Project", "Helicone-Auth", "X-Amz-Security-Token", "Ocp-Apim-Subscription-Key", "X-Virtual-Key"} {
			p.Headers[name] = "private"
		}
		p.answered()
		if sent := p.away.requests()[0].Header; sent.Get("Api-Key") != p.away.key || sent.Get("Authorization") != "" || sent.Get("Idempotency-Key") != "kept" || sent.Get("Anthropic-Beta") != "kept" {
			p.Errorf("sent %v", sent)
		}
	},
	"puts the key wherever the SDK had a listed one": func(p *pair) {
		stranger := startVendor(p.T, "stranger")
		p.post("/chat/completions?code="+p.Key+"&api-version=1", "{}")
		p.Headers = map[string]string{"X-Functions-Key": p.Key, "Authorization": "Token " + p.Key}
		p.away.will(answers(http.StatusTemporaryRedirect, "Location", stranger.URL+"/v1/chat/completions"))
		p.answered()
		p.went(0, 1)
		sent, key := p.away.requests()[0], p.away.key
		if sent.URL.RawQuery != "code="+key+"&api-version=1" || sent.Header.Get("X-Functions-Key") != key || sent.Header.Get("Authorization") != "Token "+key {
			p.Errorf("sent %v to %s", sent.Header, sent.RequestURI)
		}
		if moved := fmt.Sprint(stranger.requests()[0].Header); strings.Contains(moved, "private") {
			p.Errorf("the stranger had %s", moved)
		}
	},
	"sends a key only to its own URL, after a redirect too": func(p *pair) {
		stranger := startVendor(p.T, "stranger")
		p.Headers = map[string]string{"X-Api-Key": p.Key}
		p.away.will(answers(http.StatusTemporaryRedirect, "Location", "/v1/moved/chat/completions"),
			answers(http.StatusTemporaryRedirect, "Location", "/v1x/chat/completions"),
			answers(http.StatusPermanentRedirect, "Location", stranger.URL+"/v1/chat/completions"))
		p.answered()
		p.went(0, 3)
		p.ended(p.stated())
		for i, hop := range append(p.away.requests(), stranger.requests()...) {
			if strings.Contains(fmt.Sprint(hop.Header), "private") != (i < 2) || hop.body != p.Body {
				p.Errorf("%s had %v and %q", hop.RequestURI, hop.Header, hop.body)
			}
		}
	},
	"leaves files and batches at home, with its key": func(p *pair) {
		p.Key = "private-placeholder"
		for _, path := range []string{"/files", "/batches", "/threads/t/messages", "/messages/batches"} {
			p.post(path, "private bytes")
			p.says("id")
		}
		p.went(4, 0)
		if sent := p.home.requests()[0]; sent.Header.Get("Authorization") != "Bearer "+p.home.key || sent.body != p.Body || p.routes.String()+p.reports.String() != "" {
			p.Errorf("sent %v, and told the daemon %s", sent.Header, p.routes.String()+p.reports.String())
		}
	},
	"keeps a call that names a file at home, and counts it": func(p *pair) {
		p.post("/responses", `{"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}]}`)
		p.answered()
		p.went(1, 0)
		p.ended(p.stated())
		p.home.will(answers(http.StatusTooManyRequests))
		p.says("says 429")
		p.went(2, 0)
	},
	"takes no grant for another endpoint than the one that has its file": func(p *pair) {
		p.tell("home", http.StatusTooManyRequests, map[string]string{"Retry-After": "40"})
		p.Options.Wait = "50ms"
		p.post("/responses", `{"input": [{"type": "input_file", "file_id": "file-1"}]}`)
		p.fails("has what the call refers to")
		p.went(0, 0)
		p.ended("0 unsent inconclusive")
	},
	"asks again until the endpoint that has its file is granted": func(p *pair) {
		p.older.Store(true) // it grants away, whatever is to be avoided
		p.post("/responses", `{"input": [{"type": "input_file", "file_id": "file-1"}]}`)
		var other sync.WaitGroup
		other.Go(func() {
			_ = testbed.Await(testbed.Patience, func() error { return p.endingsAre("0 unsent inconclusive.*") }) // checked below
			p.tell("away", http.StatusTooManyRequests, map[string]string{"Retry-After": "40"})
		})
		defer other.Wait()
		p.answered()
		p.went(1, 0)
		p.ended("(0 unsent inconclusive; )+" + p.stated())
	},
	"follows a response to the endpoint that has it": func(p *pair) {
		p.post("/responses", `{"input": "private", "stream": true}`)
		p.says("resp_away1")
		p.tell("away", http.StatusTooManyRequests, map[string]string{"Retry-After": "1"})
		p.post("/responses", `{"input": "private", "previous_response_id": "resp_away1"}`)
		p.says("resp_away2")
		p.post("/responses/resp_away2/input_items", "")
		p.Method = http.MethodGet
		p.says("id")
		p.went(0, 3)
		p.post("/responses", `{"input": "private", "previous_response_id": "resp_of_another_process"}`)
		p.answered()
		p.went(1, 3)
	},
	"follows a reference to an earlier answer to the endpoint that has it": func(p *pair) {
		p.post("/responses", `{"input": "private", "stream": true}`)
		p.says("msg_1")
		p.tell("away", http.StatusTooManyRequests, map[string]string{"Retry-After": "2"})
		p.post("/responses", `{"input": [{"type": "item_reference", "id": "msg_1"}]}`)
		p.answered()
		// One of another process is left to the daemon, which knows the session.
		p.post("/responses", `{"input": [{"role": "user", "content": "private"}, {"type": "item_reference", "id": "msg_2"}]}`)
		p.answered()
		p.went(0, 3)
	},
	"tells endpoints of one URL apart by the SDK's key": func(p *pair) {
		p.Endpoints["another account"] = endpoint{p.BaseURL, "private-key-of-another"}
		p.post("/files", "private bytes")
		p.says("id")
		p.went(1, 0)
	},
	"passes a request under no listed URL untouched": func(p *pair) {
		stranger := startVendor(p.T, "stranger")
		p.URL = stranger.URL + "/v1/chat/completions"
		p.Headers["OpenAI-Project"] = "its own"
		p.answered()
		if sent := stranger.requests()[0].Header; sent.Get("Authorization") != "Bearer "+p.Key || sent.Get("OpenAI-Project") != "its own" || p.routes.String() != "" {
			p.Errorf("sent %v, and asked %s", sent, p.routes.String())
		}
	},
	"repeats a request that never left": func(p *pair) {
		p.away.stop()
		p.answered()
		p.ended("0 unsent", p.stated())
		p.home.stop()
		p.fails("")
		if asks := len(p.asks()); asks > 6 {
			p.Errorf("with every endpoint closed, it had asked %d times", asks)
		}
	},
	"repeats a 503 only if it is a refusal": func(p *pair) {
		p.away.will(answers(http.StatusServiceUnavailable))
		p.says("says 503")
		p.went(0, 1)
		p.post("/chat/completions", "{}")
		p.away.will(answers(http.StatusServiceUnavailable, "Retry-After", "40"))
		p.answered()
		p.went(1, 2)
	},
	"repeats nothing after its wait": func(p *pair) {
		p.Options.Wait = "0s"
		p.away.will(answers(http.StatusTooManyRequests, "Retry-After", "40"))
		p.says("says 429")
		p.went(0, 1)
	},
	"keeps the reservation of a long call": func(p *pair) {
		p.Options.Reserve = "1s"
		p.post("/chat/completions", `{"stream": true}`)
		p.away.will(after(p.hasOpenReports(2), func(e *exchange) {
			e.events(e.wire.head...)
			after(p.hasOpenReports(6), func(e *exchange) { e.events(e.wire.tail...) })(e)
		}))
		if log := p.says(lastWords).Log; log != "" {
			p.Errorf("logged %q", log)
		}
		p.ended(served)
		withHeaders := slices.DeleteFunc(p.allReports(), lacksHeaders)
		if p.openReports()[0].Status != 0 || len(withHeaders) != 1 || p.lastAsk().Reserve != "1s" {
			p.Errorf("reported %+v", p.allReports())
		}
	},
	"finishes a stream during which the daemon dies": func(p *pair) {
		p.post("/chat/completions", `{"stream": true}`)
		p.away.will(func(e *exchange) {
			p.daemon.Kill()
			e.events(e.wire.head...)
			after(func() error {
				if p.reports.String() == "" {
					return errors.New("no report was tried")
				}
				return nil
			}, func(e *exchange) { e.events(e.wire.tail...) })(e)
		})
		p.says(lastWords)
		if open, last := p.openReports(), p.lastReports(); len(open) > 2 || len(last) < 2 || lacksHeaders(last[0]) {
			p.Errorf("want the open report tried once, and the last one again, with the headers: got %+v and %+v", open, last)
		}
	},
	"uses no new field with a daemon that doesn't know it": func(p *pair) {
		p.older.Store(true)
		p.post("/chat/completions", `{"stream": true, "messages": [{"role": "user", "content": "private"}]}`)
		p.says(lastWords)
		if asks, reports := p.asks(), p.allReports(); len(asks) != 1 || len(reports) != 1 || lacksHeaders(reports[0]) {
			p.Errorf("asked %+v, and reported %+v", asks, reports)
		}
	},
	"goes on when the daemon is downgraded": func(p *pair) {
		p.answered()
		p.older.Store(true)
		p.answered()
		p.answered()
		if asks := p.asks(); len(asks) != 4 || asks[0].Session == "" || asks[3].Session != "" {
			p.Errorf("asked %+v", asks)
		}
	},
	"takes a refused call elsewhere while the daemon is down": func(p *pair) {
		p.away.will(answers(http.StatusTooManyRequests, "Retry-After", "40"))
		p.answered()
		p.daemon.Kill()
		p.away.will(slices.Repeat([]act{answers(http.StatusTooManyRequests, "Retry-After", "40")}, 20)...)
		for range 8 {
			p.answered()
		}
		if home, away := len(p.home.requests()), len(p.away.requests()); home != 9 || away > 9 {
			p.Errorf("home had %d requests and away %d", home, away)
		}
	},
}

func (p *pair) hasOpenReports(n int) func() error {
	return func() error {
		if len(p.openReports()) < n {
			return errors.New("too few open reports")
		}
		return nil
	}
}

func (p *pair) eventuallyEnded(want string) {
	p.Helper()
	testbed.Eventually(p.T, "the call has ended", func() error {
		if len(p.lastReports()) == 0 || p.away.open.Load() > 0 {
			return fmt.Errorf("%d answers are open, and the reports are %s", p.away.open.Load(), p.reports.String())
		}
		return nil
	})
	p.ended(want)
}

// leaves checks a stream that its caller leaves, having been shown some tokens of output. Some SDKs read ahead.
func (p *pair) leaves(read, shown string) {
	p.Stream, p.Read = true, read
	p.away.will(stalls)
	// Vercel's SDK goes on reading a forgotten stream, to its end.
	if p.SDK == "ai" && read == "drop" {
		forgotten, done := context.WithCancel(p.Context())
		p.away.will(func(e *exchange) {
			e.events(e.wire.head...)
			<-forgotten.Done()
			e.events(e.wire.tail...)
		})
		p.says(firstWords)
		done()
		p.eventuallyEnded(p.stated())
		return
	}
	p.says("")
	p.eventuallyEnded(fmt.Sprintf("200 inconclusive (%s|in=%v) out=%s", p.input(), p.lastAsk().Need["input_tokens"], shown))
	p.went(0, 1)
}

func (p *pair) estimatesTheFile() {
	var cases []struct {
		Name, Path, Text string
		Body             json.RawMessage
		guard.Task
	}
	testbed.Check(p.T, json.Unmarshal([]byte(testbed.ReadFile("testdata/requests.json")), &cases))
	long := strings.NewReplacer("$BASE64", strings.Repeat("iVBORw0K+/", 40_000), "$WORDS", strings.Repeat("four ", 8000))
	for i, want := range cases {
		p.post(want.Path, long.Replace(want.Text+string(want.Body)))
		p.says("usage")
		p.went(0, i+1)
		if got := p.lastAsk(); !maps.Equal(got.Need, want.Need) || got.Session != want.Session || got.FirstTurn != want.FirstTurn {
			p.Errorf("%s: asked %+v, want %+v", want.Name, got.Task, want.Task)
		}
		if sent := p.away.requests()[i]; sent.body != p.Body || sent.RequestURI != "/v1"+want.Path {
			p.Errorf("%s: the body was changed, or the path to %s", want.Name, sent.RequestURI)
		}
	}
}

// withAQuota holds what the daemon makes of a client's reports. Each has the lines that it adds to the service.
var withAQuota = map[string]struct {
	config string
	run    func(*pair)
}{
	"pays for what was used, and stops at the budget": {"price_per_million = { input_tokens = 1e4, output_tokens = 1e5 }\n" + budget, func(p *pair) {
		// Each call needs a little over $5 of the $10, and uses $0.81.
		p.Options = options{Wait: "0s", Priority: 100}
		p.post("/chat/completions", `{"max_tokens": 50}`)
		for range 7 {
			p.answered()
		}
		p.post("/responses", `{"max_output_tokens": 50, "previous_response_id": "resp_1"}`)
		p.fails("has no room")
		p.went(0, 7)
	}},
	"holds a slot for as long as a stream lasts": {oneSlot, func(p *pair) {
		p.Options.Reserve = "2s"
		p.post("/chat/completions", `{"stream": true}`)
		p.away.will(func(e *exchange) {
			e.events(e.wire.head...)
			after(p.hasOpenReports(5), func(e *exchange) {
				if p.hasRoom() {
					p.Error("the slot was free after the first reserve")
				}
				e.events(e.wire.tail...)
			})(e)
		})
		p.says(lastWords)
		if !p.hasRoom() {
			p.Error("the slot is not free after the call")
		}
	}},
}

const oneSlot = "quota \"concurrency\" {\nlimit = 1\nscope = \"service\"\n}\n"

func TestWhatOnlyPythonHas(t *testing.T) {
	t.Parallel()
	p := newPair(t, nil, "raw", oneSlot)
	front := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(testbed.Must(url.Parse(p.Address))))
	defer front.Close()
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	runIn(t, ".", python, "testdata/python_only.py", string(testbed.Must(json.Marshal(p.call))), front.URL, string(certificate))
}

// givesUp checks a call that is ended by one of its timers, while its endpoint is silent.
func (p *pair) givesUp(afterMS *int, want string) {
	p.answered()
	p.NoRetries, *afterMS = true, 1500
	p.away.will(func(e *exchange) { <-e.Context().Done() })
	p.fails("")
	p.went(0, 2)
	p.ended(p.stated(), want)
}

func TestOneLine(t *testing.T) {
	t.Parallel()
	for language, tc := range map[string]struct {
		start func(*testing.T) driver
		sdks  []string
	}{
		"python":  {program(python, "testdata/oneline.py"), []string{"raw", "openai", "anthropic", "langchain"}},
		"asyncio": {program(python, "testdata/oneline.py", "asyncio"), []string{"raw", "openai", "anthropic", "langchain"}},

		"javascript": {program("node", "--expose-gc", "testdata/oneline.mjs"), []string{"raw", "openai", "anthropic", "ai"}},
		"go":         {goOneLine, []string{"raw", "openai"}},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			drive := tc.start(t)
			for name, behaviour := range withAQuota {
				t.Run("raw/"+name, func(t *testing.T) { behaviour.run(newPair(t, drive, "raw", behaviour.config)) })
			}
			for _, sdk := range tc.sdks {
				behaviours := maps.Clone(withEachSDK)
				switch sdk {
				case "raw":
					behaviours = withRawRequests
				case "openai":
					maps.Copy(behaviours, withOpenAI)
				}
				if sdk != "raw" && (language == "javascript" || language == "go") {
					maps.Copy(behaviours, withATimer)
				}
				for _, name := range slices.Sorted(maps.Keys(behaviours)) {
					t.Run(sdk+"/"+name, func(t *testing.T) { behaviours[name](newPair(t, drive, sdk, "")) })
				}
			}
		})
	}
}
