//go:build interop

package agents

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// line is a call by an SDK that is on capsync in one line, at its default retries. It is part of a call,
// whose Address, Token, Endpoints, FailWhenDown, SendWhenDown, Service, Options, MaxTokens and Stream it uses.
type line struct {
	// SDK is "openai", "anthropic", "langchain", "ai", or "raw" for the HTTP client alone.
	SDK string `json:"sdk"`
	// BaseURL and Key are what the SDK is given. OpenAI's is also given an organisation and a project that start with "private".
	BaseURL string `json:"base_url"`
	Key     string `json:"key"`
	// API is "chat", "completions", "responses", "embeddings" or "messages". The outcome's text for embeddings is the first number.
	API    string `json:"api"`
	Prompt string `json:"prompt"`
	// Read is what becomes of a stream: "" reads it all, "cancel" gives up after its first text, "close" closes
	// it unread, "drop" forgets it unread and collects garbage, and in JavaScript "keep" holds on to it unread.
	Read string `json:"read"`
	// NoRetries turns the SDK's retries off.
	NoRetries bool `json:"no_retries"`
	// TimeoutMS, if it is set, is the SDK's own time-out.
	TimeoutMS int `json:"timeout_ms"`
	// CancelMS, if it is set, is when the caller gives up.
	CancelMS int `json:"cancel_ms"`
	// Need, if it is set, is what the caller's own need function gives.
	Need guard.Amounts `json:"need"`
	// Method, URL, Headers and Body are a raw request, which follows redirects. Its outcome's text is the body, whatever the status.
	Method  string            `json:"method"`
	URL     string            `json:"url"`
	Headers map[string]string `json:"headers"`
	Body    string            `json:"body"`
}

// pair is a scene with two vendors. The SDK is set up for home, and the daemon prefers away.
type pair struct {
	*scene
	home, away *vendor
}

const prompt = "A private question"

func newPair(t *testing.T, drive driver, sdk, quota string) *pair {
	p := &pair{&scene{T: t, drive: drive}, startVendor(t, "home"), startVendor(t, "away")}
	version := "/v1"
	p.line = line{SDK: sdk, Key: p.home.key, API: "chat", Prompt: prompt}
	if sdk == "anthropic" {
		version, p.API = "", "messages"
	}
	p.Service, p.MaxTokens, p.BaseURL = service, 50, p.home.URL+version
	p.Endpoints = map[string]endpoint{"home": {p.BaseURL, p.home.key}, "away": {p.away.URL + version + "/", p.away.key}}
	p.start(fmt.Sprintf("service %q {\nendpoint \"home\" {\nurl = %q\n}\nendpoint \"away\" {\nurl = %q\ntier = \"free\"\n}\n%s}\n",
		service, p.BaseURL, p.away.URL+version, quota))
	// With figures, neither is due a trial.
	p.tell("home", http.StatusOK, plenty())
	p.tell("away", http.StatusOK, plenty())
	p.post("/chat/completions", `{"model": "m", "messages": [{"role": "user", "content": "`+prompt+`"}]}`)
	t.Cleanup(p.keptSecrets)
	return p
}

// direct is a client whose requests are not kept.
func (p *pair) direct() *client.Client {
	return testbed.Must(client.New(client.Config{Address: p.daemon.Addr, Token: token}))
}

func (p *pair) hasRoom() bool {
	question := client.RouteRequest{Service: service, Task: guard.Task{Need: guard.Amounts{"requests": 1}}, Reserve: "0s"}
	return len(testbed.Must(p.direct().Route(p.Context(), question)).Grants) > 0
}

// tell reports to the daemon as another caller would.
func (p *pair) tell(id string, status int, headers map[string]string) {
	if answer, err := p.direct().Report(p.Context(), client.Report{Service: service, ResourceID: id, Status: status, Headers: headers}); err != nil || answer.Accepted != 1 {
		p.Fatalf("report on %s: %+v, %v", id, answer, err)
	}
}

// post sets the raw request.
func (p *pair) post(path, body string) {
	p.Method, p.URL, p.Body = http.MethodPost, p.BaseURL+path, body
	p.Headers = map[string]string{"Authorization": "Bearer " + p.Key, "Content-Type": "application/json"}
}

// keptSecrets holds after every scene: the daemon saw nothing private, and each vendor only its own key.
func (p *pair) keptSecrets() {
	if told := p.routes.String() + p.reports.String(); strings.Contains(told, "private") {
		p.Errorf("the daemon was told a secret: %s", told)
	}
	for _, v := range []*vendor{p.home, p.away} {
		for _, request := range v.requests() {
			if headers := fmt.Sprint(request.Header); strings.Contains(strings.ReplaceAll(headers, v.key, ""), "private") {
				p.Errorf("%s was sent a secret: %s", v.id, headers)
			}
		}
	}
}

func (p *pair) says(want string) outcome {
	p.Helper()
	out := p.drive(p.T, p.call)
	if out.Error != "" || !strings.Contains(out.Text, want) {
		p.Fatalf("the call gave %+v, want %q", out, want)
	}
	return out
}

func (p *pair) answered() outcome {
	p.Helper()
	return p.says(firstWords + lastWords)
}

// went checks how many requests each vendor has had.
func (p *pair) went(home, away int) {
	p.Helper()
	if h, a := len(p.home.requests()), len(p.away.requests()); h != home || a != away {
		p.Fatalf("home had %d requests and away %d, want %d and %d\nasked: %s\nreported: %s", h, a, home, away, p.routes.String(), p.reports.String())
	}
}

// asks gives the requests for room so far, without the questions that reserve nothing.
func (s *scene) asks() (asks []client.RouteRequest) {
	for lines := json.NewDecoder(strings.NewReader(s.routes.String())); lines.More(); {
		var ask client.RouteRequest
		testbed.Must(0, lines.Decode(&ask))
		if ask.Reserve != "0s" {
			asks = append(asks, ask)
		}
	}
	return asks
}

func (s *scene) lastAsk() client.RouteRequest {
	s.Helper()
	asks := s.asks()
	if len(asks) == 0 {
		s.Fatal("nothing was asked")
	}
	return asks[len(asks)-1]
}

func (s *scene) openReports() []client.Report {
	return slices.DeleteFunc(s.allReports(), func(r client.Report) bool { return !r.Open })
}

func (s *scene) lastReports() []client.Report {
	return slices.DeleteFunc(s.allReports(), func(r client.Report) bool { return r.Open })
}

// endings gives each last report in a few words, such as "0 unsent" or "200 in=11 out=7".
func (p *pair) endings() (endings []string) {
	short := strings.NewReplacer("cached_input_tokens", "cached", "input_tokens", "in", "output_tokens", "out")
	for _, r := range p.lastReports() {
		words := fmt.Sprint(r.Status)
		if r.Unsent {
			words += " unsent"
		}
		if r.Inconclusive {
			words += " inconclusive"
		}
		for _, unit := range slices.Sorted(maps.Keys(r.Used)) {
			words += fmt.Sprintf(" %s=%v", short.Replace(unit), r.Used[unit])
		}
		endings = append(endings, words)
	}
	return endings
}

// endingsAre takes a regular expression for each last report so far.
func (p *pair) endingsAre(want ...string) error {
	if got := strings.Join(p.endings(), "; "); !regexp.MustCompile("^" + strings.Join(want, "; ") + "$").MatchString(got) {
		return fmt.Errorf("the calls ended as %q, want %q", got, want)
	}
	return nil
}

func (p *pair) ended(want ...string) {
	p.Helper()
	testbed.Check(p.T, p.endingsAre(want...))
}

// stated is the ending of a call whose usage the vendor has stated.
func (p *pair) stated() string {
	if p.API == "messages" {
		return "200 cached=100 in=11 out=7"
	}
	return "200 in=11 out=7"
}

// input is what the last call is reported to have put in, if it ends before OpenAI states it. Anthropic states it first.
func (p *pair) input() string {
	if p.API == "messages" {
		return "cached=100 in=11"
	}
	return fmt.Sprint("in=", p.lastAsk().Need["input_tokens"])
}

func lacksHeaders(r client.Report) bool { return len(r.Headers) == 0 }
