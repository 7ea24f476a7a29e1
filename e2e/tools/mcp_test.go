package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/api/apitest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

// model is the SDK's client, connected to `capsync mcp`.
type model struct {
	t *testing.T
	*mcp.ClientSession
}

func connect(t *testing.T, flags ...string) model {
	cmd := exec.Command(testbed.Must(capsyncbed.Binary()), append([]string{"mcp"}, flags...)...)
	transport := &mcp.CommandTransport{Command: cmd, TerminateDuration: testbed.Patience}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := session.Close(); err != nil {
			t.Errorf("the end of its input did not end it cleanly: %v", err)
		}
	})
	return model{t, session}
}

// call gives the text of a tool's result, which must hold every part.
func (m model) call(tool, arguments string, wantError bool, parts ...string) string {
	m.t.Helper()
	result, err := m.CallTool(m.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	if err != nil {
		m.t.Fatal(err)
	}
	text := result.Content[0].(*mcp.TextContent).Text
	if result.IsError != wantError || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
		m.t.Fatalf("%s %s gave %s (an error: %v), want %q", tool, arguments, text, result.IsError, parts)
	}
	return text
}

func (m model) succeeds(tool, arguments string, parts ...string) string {
	m.t.Helper()
	return m.call(tool, arguments, false, parts...)
}

func (m model) fails(tool, arguments, cause string) {
	m.t.Helper()
	m.call(tool, arguments, true, cause)
}

func (m model) reserve(arguments string, parts ...string) string {
	m.t.Helper()
	var answer client.RouteAnswer
	testbed.Must(0, json.Unmarshal([]byte(m.succeeds("route", arguments, parts...)), &answer))
	return answer.Reservation
}

func TestAModelAsksReportsAndReleases(t *testing.T) {
	t.Parallel()
	d, llm := startDaemon(t, "")
	m := connect(t, "--config", d.Config)
	var names []string
	for _, tool := range testbed.Must(m.ListTools(t.Context(), nil)).Tools {
		if names = append(names, tool.Name); !strings.Contains(tool.Description, "Use it ") {
			t.Errorf("%s does not say when to use it", tool.Name)
		}
		need := gjson.GetBytes(testbed.Must(json.Marshal(tool.InputSchema)), "properties.need")
		if tool.Name == "route" && (need.Get("properties.input_tokens.type").Str != "number" || need.Get("description").Str == "") {
			t.Errorf("need's schema doesn't name its units: %s", need)
		}
	}
	if !slices.Equal(names, []string{"capacity", "release", "report", "route"}) {
		t.Errorf("the tools are %v", names)
	}
	m.succeeds("capacity", `{}`, `"east"`, `"west"`)

	id := m.reserve(`{"service": "llm", "need": {"requests": 60}, "wait": "20s", "priority": 10, "caller": "planner", "reserve": "10m", "session": "plan-1"}`, llm.Addr(), `"proceed"`)
	m.fails("route", `{"service": "llm", "need": {"requests": 1}, "session": "`+strings.Repeat("s", 129)+`"}`, "session has 129 bytes")
	m.succeeds("route", `{"service": "llm", "need": {"gpu_seconds": 1}, "reserve": "0s"}`, `"gpu_seconds":1`)
	m.succeeds("route", `{"service": "llm", "need": {"requests": 60}}`, `"unplaced":{"requests":60}`)
	m.succeeds("report", fmt.Sprintf(`{"reservation": %q, "status": 200, "used": {"requests": 25}}`, id), `"accepted":1`)
	m.fails("release", fmt.Sprintf(`{"reservation": %q}`, id), "unknown reservation")
	m.succeeds("capacity", `{"service": "api"}`, `"headroom_pct"`, `"limit":1000`)

	id = m.reserve(`{"service": "llm", "need": {"requests": 1}, "reserve": "10m"}`)
	m.succeeds("release", fmt.Sprintf(`{"reservation": %q}`, id), id)

	m.succeeds("report", `{"service": "llm", "resource_id": "north", "status": 200}`, "unknown_instance")
	m.fails("capacity", `{"service": "lmm"}`, `no instance of "lmm"`)
	m.fails("route", `{"service": "lmm", "need": {"requests": 1}}`, "unknown service")
	m.fails("route", `{"service": "llm"}`, "need")
	m.fails("route", `{"service": "llm", "need": {"requests": 1}, "timeout": "1s"}`, "timeout")
	m.fails("release", `{"reservation": ""}`, "reservation")

	d.Kill()
	m.fails("capacity", `{}`, "no daemon answers")
}

func TestAModelPaysOnlyForWhatItSent(t *testing.T) {
	t.Parallel()
	d := capsyncbed.StartReady(t, fmt.Sprintf(`data_dir = %q
service "llm" {
  endpoint "east" { url = "http://127.0.0.1:1" }
  quota "usd" {
    limit  = 10
    window = "24h"
  }
}`, t.TempDir()))
	m := connect(t, "--config", d.Config)
	reserve := func(usd int) string {
		return m.reserve(fmt.Sprintf(`{"service": "llm", "need": {"usd": %d}}`, usd), `"grants":[{`)
	}
	m.succeeds("release", fmt.Sprintf(`{"reservation": %q, "unsent": true}`, reserve(8)))
	m.succeeds("report", fmt.Sprintf(`{"reservation": %q, "status": 0, "unsent": true}`, reserve(8)), `"accepted":1`)
	id := reserve(8)
	m.succeeds("report", fmt.Sprintf(`{"reservation": %q, "status": 200}`, id), `"accepted":1`)
	m.succeeds("report", fmt.Sprintf(`{"reservation": %q, "used": {"usd": 2}}`, id), `"accepted":1`)
	m.succeeds("release", fmt.Sprintf(`{"reservation": %q}`, reserve(6)))
	m.succeeds("route", `{"service": "llm", "need": {"usd": 3}}`, `"unplaced":{"usd":3}`)
	m.fails("release", `{"reservation": "r-1", "unsent": true}`, "unknown reservation")
}

func TestAWaitingModelIsShownUntilItGivesUp(t *testing.T) {
	t.Parallel()
	d, _ := startDaemon(t, "")
	m := connect(t, "--config", d.Config)
	m.reserve(`{"service": "llm", "need": {"requests": 60}, "caller": "first", "reserve": "10m"}`)
	ctx, giveUp := context.WithCancel(t.Context())
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer giveUp()
	waiting.Go(func() {
		const arguments = `{"service": "llm", "need": {"requests": 60}, "caller": "second", "wait": "10m"}`
		if result, err := m.CallTool(ctx, &mcp.CallToolParams{Name: "route", Arguments: json.RawMessage(arguments)}); err == nil {
			t.Errorf("it did not wait: %+v", result.StructuredContent)
		}
	})
	awaitSeries := func(series string) {
		testbed.Eventually(t, "the metrics have "+series, func() error {
			scrape, err := d.Get("/metrics")
			if err == nil && !strings.Contains(string(scrape), series) {
				err = errors.New("they don't")
			}
			return err
		})
	}
	awaitSeries(`capsync_caller_waiting_requests{caller="second",service="llm"} 1`)
	m.succeeds("capacity", `{"service": "llm"}`, `"caller":"second"`, `"waiting_since"`)
	status := capsyncbed.Run(t, "status", "--config", d.Config).Stdout
	if !strings.Contains(status, "first of llm: 100% share, none waiting") || !strings.Contains(status, "second of llm: 0% share, 1 waiting") {
		t.Errorf("the status is:\n%s", status)
	}
	newChecker(t, loadSpec(t), d.Addr).send("GET", "/v1/status", "", http.StatusOK)
	giveUp()
	awaitSeries(`capsync_service_waiting_requests{service="llm"} 0`)
}

func TestAModelSeesABoundedPartOfAFleet(t *testing.T) {
	t.Parallel()
	s, status := apitest.Start(t, api.Config{}, nil), apitest.Fleet(50, 20)
	status.Queues = []client.Queue{{Service: "svc-0000", Waiting: 7, Callers: slices.Repeat([]client.Caller{{Caller: "agent"}}, 500)}}
	s.SetStatus(status)
	m := connect(t, "--address", s.Addr)
	if text := m.succeeds("capacity", `{}`, `"omitted":900`, `"waiting":7`); len(text) > 50_000 || strings.Count(text, `"agent"`) != 10 {
		t.Errorf("the answer is %d bytes: %s", len(text), text)
	}
	if text := m.succeeds("capacity", `{"service": "svc-0049"}`, "id-00999"); strings.Contains(text, "svc-0000") {
		t.Errorf("another service is in %s", text)
	}
}

func TestAModelsReportCarriesNoCredentialAndNoFalseFailure(t *testing.T) {
	t.Parallel()
	bodies := make(chan string, 1)
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		bodies <- string(testbed.Must(io.ReadAll(r.Body)))
		fmt.Fprint(w, `{"accepted": 1, "ignored": []}`)
	}))
	defer daemon.Close()
	m := connect(t, "--address", daemon.URL)
	m.succeeds("report", `{"reservation": "r-1", "status": 429, "headers": {
		"Set-Cookie": "s3cret", "Authorization": "s3cret", "api-key": "s3cret", "X-Amz-Security-Token": "s3cret",
		"x-ratelimit-remaining-tokens": "812", "Retry-After": "7"}}`)
	if body := <-bodies; strings.Contains(body, "s3cret") || !strings.Contains(body, `"812"`) || !strings.Contains(body, `"7"`) {
		t.Errorf("the daemon was sent %s", body)
	}
	m.succeeds("report", `{"reservation": "r-1", "status": 429, "headers": {"X-RateLimit-Reset": 1767225640}, "body": "wait 37s`+strings.Repeat(" ", 2048)+`s3cret"}`)
	if body := <-bodies; strings.Contains(body, "s3cret") || !strings.Contains(body, `"1767225640"`) || !strings.Contains(body, "wait 37s") {
		t.Errorf("the daemon was sent %s", body)
	}
	m.succeeds("report", `{"reservation": "r-1", "status": 200, "open": true, "body": "s3cret"}`)
	if body := <-bodies; strings.Contains(body, "s3cret") || !strings.Contains(body, `"open":true`) {
		t.Errorf("the daemon was sent %s", body)
	}
	for _, fields := range []string{`"used": {"usd": 1}`, `"status": 0, "inconclusive": true`} {
		m.succeeds("report", `{"reservation": "r-1", `+fields+`}`)
		if body := <-bodies; !strings.Contains(body, `"inconclusive":true`) {
			t.Errorf("%s passes for a failure: %s", fields, body)
		}
	}
}

func TestAModelLearnsOfServicesThatOtherDaemonsOwn(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, api.Config{}, nil)
	s.SetStatus(client.Status{Registries: []client.Registry{{Member: "a", Owners: map[string]string{"mine": "a", "llm": "b", "search": "c"}}}})
	m := connect(t, "--address", s.Addr)
	m.succeeds("capacity", `{}`, `"elsewhere":["llm","search"]`)
	m.succeeds("capacity", `{"service": "llm"}`, `"elsewhere":["llm"]`)
	m.fails("capacity", `{"service": "lmm"}`, `no instance of "lmm"`)
}
