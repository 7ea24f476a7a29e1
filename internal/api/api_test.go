package api_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/api/apitest"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type reply struct {
	status int
	header http.Header
	body   string
}

// send takes headers as name, value, name, value.
func send(t testing.TB, method, url string, body io.Reader, headers ...string) reply {
	t.Helper()
	req := testbed.Must(http.NewRequestWithContext(t.Context(), method, url, body))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return reply{resp.StatusCode, resp.Header, string(testbed.Must(io.ReadAll(resp.Body)))}
}

func get(t testing.TB, url string, headers ...string) reply {
	t.Helper()
	return send(t, http.MethodGet, url, nil, headers...)
}

// want checks the status, and that the body, or a failure's message, holds some text.
func (r reply) want(t testing.TB, status int, part string) {
	t.Helper()
	got := r.body
	if r.status >= http.StatusBadRequest {
		var failure client.Failure
		if err := json.Unmarshal([]byte(r.body), &failure); err != nil || r.header.Get("Content-Type") != "application/json" {
			t.Errorf("the error %q is not JSON", r.body)
		}
		got = failure.Message
	}
	if r.status != status || !strings.Contains(got, part) {
		t.Errorf("got %d %.300q, want %d with %q", r.status, got, status, part)
	}
}

func TestStatusIsTheDaemonsOwn(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	get(t, s.URL+"/v1/status").want(t, http.StatusOK, `{"instances":[],"registries":[]}`)

	s.SetStatus(apitest.Busy())
	for params, query := range map[string]client.Query{
		"": {}, "?history=0": {}, "?history=1": {History: true}, "?service=llm": {Service: "llm"}, "?service=none": {Service: "none"},
	} {
		var got client.Status
		if err := json.Unmarshal([]byte(get(t, s.URL+"/v1/status"+params).body), &got); err != nil {
			t.Fatal(err)
		}
		want := testbed.Must(s.Status(t.Context(), query))
		if got, want := testbed.Must(json.Marshal(got)), testbed.Must(json.Marshal(want)); string(got) != string(want) {
			t.Errorf("%q:\n got %s\nwant %s", params, got, want)
		}
	}
	get(t, s.URL+"/v1/status?history=maybe").want(t, http.StatusBadRequest, "1 or 0")
}

func TestHealthRoutesNameTheProblem(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	for _, path := range []string{"/healthz", "/readyz"} {
		s.SetError(nil)
		get(t, s.URL+path).want(t, http.StatusOK, "ok")
		s.SetError(errors.New("consul: permission denied\x1b[2J"))
		get(t, s.URL+path).want(t, http.StatusServiceUnavailable, `consul: permission denied\x1b[2J`)
	}
}

func TestWrongPathsAndMethodsGetJSON(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	get(t, s.URL+"/v1/nothing").want(t, http.StatusNotFound, `"/v1/nothing"`)
	get(t, s.URL+"/page/").want(t, http.StatusNotFound, "no route")
	r := get(t, s.URL+"/v1/route")
	r.want(t, http.StatusMethodNotAllowed, "takes POST")
	if allow := r.header.Get("Allow"); allow != http.MethodPost {
		t.Errorf("Allow is %q", allow)
	}
}

const task = `{"service":"api","need":{"requests":10},"max_tier":"free","split":true,"reserve":"5s"}`

func TestRouteReadsABodyHoweverItWasSaved(t *testing.T) {
	want := client.RouteRequest{Service: "api", Reserve: "5s", Task: guard.Task{Need: guard.Amounts{"requests": 10}, MaxTier: "free", Split: true}}
	for name, body := range map[string]string{
		"plain":        task,
		"BOM and CRLF": "\xef\xbb\xbf" + task + "\r\n",
		"UTF-16":       "\xff\xfe" + strings.Join(strings.Split(task, ""), "\x00") + "\x00",
		"at the limit": task + strings.Repeat(" ", 64<<10-len(task)),
	} {
		t.Run(name, func(t *testing.T) {
			s := apitest.Start(t, api.Config{}, nil)
			send(t, http.MethodPost, s.URL+"/v1/route", strings.NewReader(body), "Content-Type", "application/x-www-form-urlencoded").
				want(t, http.StatusOK, `"grants":[]`)
			if got, _ := s.Asked(); !reflect.DeepEqual(got, want) {
				t.Errorf("the daemon was asked %+v", got)
			}
		})
	}
}

func TestRouteNamesWhatIsWrongWithABody(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	for body, cause := range map[string]string{
		``:                             "the body is empty",
		`{"service":`:                  "ends too soon",
		`{service:1}`:                  "not valid JSON at byte 2",
		`[]`:                           "the body has a JSON array where it takes an object",
		`null`:                         "service is missing",
		`{"servce":"api"}`:             `unknown field "servce"`,
		`{"need":5}`:                   ": need has a JSON number where it takes an object",
		`{"need":{"requests":"many"}}`: "a JSON string where it takes a number",
		`{"need":{"requests":1e999}}`:  "a number from 0 to 1e+12",
		`{"split":"yes"}`:              "true or false",
		`{"reserve":30}`:               "reserve has a JSON number where it takes a string",
		task + task:                    "trailing data",
		task + "}":                     "trailing data",
	} {
		send(t, http.MethodPost, s.URL+"/v1/route", strings.NewReader(body)).want(t, http.StatusBadRequest, cause)
	}
	large := task + strings.Repeat(" ", 64<<10-len(task)+1)
	for _, body := range []io.Reader{strings.NewReader(large), io.MultiReader(strings.NewReader(large))} { // sized, then chunked
		send(t, http.MethodPost, s.URL+"/v1/route", body).want(t, http.StatusRequestEntityTooLarge, "64 KiB")
	}
	if got, _ := s.Asked(); got.Service != "" {
		t.Errorf("a bad request reached the daemon: %+v", got)
	}
}

func TestTheDaemonsErrorsGetTheirStatus(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	for cause, status := range map[error]int{
		daemon.ErrBadRequest:            http.StatusBadRequest,
		daemon.ErrUnknownService:        http.StatusNotFound,
		granting.ErrTooManyReservations: http.StatusTooManyRequests,
		context.DeadlineExceeded:        http.StatusServiceUnavailable,
		errors.New("registry down"):     http.StatusServiceUnavailable,
	} {
		s.SetError(fmt.Errorf("%w: details", cause))
		send(t, http.MethodPost, s.URL+"/v1/route", strings.NewReader(task)).want(t, status, cause.Error()+": details")
	}
}

func TestAReservationCanBeGivenBack(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	send(t, http.MethodDelete, s.URL+"/v1/reservations/r-7f3a", nil).want(t, http.StatusNoContent, "")
	if _, id := s.Asked(); id != "r-7f3a" {
		t.Errorf("the daemon was given back %q", id)
	}
	s.SetError(daemon.ErrUnknownReservation)
	send(t, http.MethodDelete, s.URL+"/v1/reservations/r-7f3a", nil).want(t, http.StatusNotFound, "unknown reservation")
}

// BenchmarkFleet compares what each way of looking at 10,000 instances costs,
// with encoding the status in one piece as the baseline.
func BenchmarkFleet(b *testing.B) {
	fleet := apitest.Fleet(500, 20)
	b.Run("baseline", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			b.SetBytes(int64(len(testbed.Must(json.Marshal(fleet)))))
		}
	})
	for _, c := range []struct {
		name, path  string
		perInstance bool
	}{{"status", "/v1/status", true}, {"page", "/page/view", true}, {"metrics", "/metrics", true}, {"service metrics", "/metrics", false}} {
		b.Run(c.name, func(b *testing.B) {
			s := apitest.Start(b, api.Config{}, api.NewMetrics(c.perInstance))
			s.SetStatus(fleet)
			b.ReportAllocs()
			for b.Loop() {
				resp, err := http.Get(s.URL + c.path)
				if err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(float64(testbed.Must(io.Copy(io.Discard, resp.Body))), "answer-B")
				resp.Body.Close()
			}
		})
	}
}

// The daemon hands one snapshot to every caller.
func TestAnswersLeaveTheStatusAsItIs(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	status := apitest.Busy()
	status.Instances = append(status.Instances, apitest.Fleet(40, 10).Instances...)
	status.Registries[0].Members = []string{"b", "a"}
	for i := range status.Instances {
		status.Instances[i].History = nil
	}
	before := testbed.Must(json.Marshal(status))
	s.SetStatus(status)
	for _, path := range []string{"/v1/status", "/metrics", "/page/view", "/page/view?attention&filter=api"} {
		get(t, s.URL+path).want(t, http.StatusOK, "api-2")
		if after := testbed.Must(json.Marshal(status)); string(after) != string(before) {
			t.Fatalf("%s changed the status", path)
		}
	}
}
