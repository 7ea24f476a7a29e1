//go:build interop

package agents

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/openaimock"
)

const (
	service    = "gpt-4o"
	key, token = "private-key", "private-daemon-token"
	tokenLimit = 1000
	python     = "../../.tools/python/bin/python"
)

var newerField = regexp.MustCompile(`"(session|first_turn|avoid)"`)

// scene is one deployment and a daemon. Its call, which needs 9 tokens, reaches the daemon through a proxy that keeps the bodies.
type scene struct {
	*testing.T
	call
	drive           driver
	mock            *openaimock.Server
	daemon          *capsyncbed.Daemon
	routes, reports testbed.Buffer
	// ignoredAs, if it is set, is the reason for which the proxy says that a report was ignored.
	ignoredAs atomic.Pointer[string]
	// stopAtReport makes the daemon stop as the next report comes. comeBack starts it once a request has missed it.
	stopAtReport, comeBack atomic.Bool
	// older plays the last release, which has no `budget` or `knows` in its answers, and refuses a route's newer fields.
	older atomic.Bool
	// process is the daemon's, across restarts.
	process atomic.Pointer[testbed.Process]
}

func newScene(t *testing.T, drive driver, window time.Duration, quota string) *scene {
	s := &scene{T: t, drive: drive}
	s.mock = openaimock.Start(openaimock.Config{Keys: []string{key}, Requests: 1000, Tokens: tokenLimit, Window: window, PerToken: time.Millisecond})
	t.Cleanup(s.mock.Close)
	s.start(fmt.Sprintf("service %q {\nendpoint \"east\" {\nurl = %q\n}\n%s}\n", service, s.mock.URL, quota))
	s.Service, s.Tokens, s.MaxTokens = service, 9, 8
	s.Endpoints = map[string]endpoint{"east": {s.mock.URL + "/", key}}
	return s
}

func (s *scene) start(services string) {
	s.daemon = capsyncbed.StartReady(s.T, fmt.Sprintf("data_dir = %q\napi {\ntoken = %q\n}\n%s", s.TempDir(), token, services))
	s.process.Store(s.daemon.Process)
	s.Cleanup(func() { s.process.Load().Kill() })
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.daemon.Addr})
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {
		if s.comeBack.Swap(false) {
			s.process.Store(testbed.Must(testbed.Start(exec.Command(testbed.Must(capsyncbed.Binary()), "run", "--config", s.daemon.Config))))
		}
		panic(http.ErrAbortHandler)
	}
	proxy.ModifyResponse = func(resp *http.Response) error {
		body, err := io.ReadAll(resp.Body)
		if s.older.Load() {
			body = bytes.Replace(body, []byte(`"budget"`), []byte(`"hidden"`), 1)
			body = bytes.Replace(body, []byte(`"knows"`), []byte(`"other"`), 1)
		}
		resp.Body = io.NopCloser(bytes.NewReader(body))
		return err
	}
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kept := &s.routes
		if r.URL.Path == "/v1/reports" {
			kept = &s.reports
			if s.stopAtReport.Swap(false) {
				s.stop()
			}
			if reason := s.ignoredAs.Load(); reason != nil {
				defer fmt.Fprintf(w, `{"accepted": 0, "ignored": [{"line": 1, "reason": %q}]}`, *reason)
				w = httptest.NewRecorder()
			}
		}
		body := testbed.Must(io.ReadAll(r.Body))
		testbed.Must(kept.Write(body))
		if field := newerField.Find(body); field != nil && s.older.Load() {
			http.Error(w, fmt.Sprintf(`{"error": %q}`, "unknown field "+string(field)), http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	// Drivers keep a client for each address, so no port may come up twice.
	front.Listener.Close()
	front.Listener = testbed.Must(net.Listen("tcp", testbed.Addr(testbed.Must(testbed.FreePorts(1))[0])))
	front.Start()
	s.Cleanup(front.Close)
	s.Address, s.Token = front.URL, token
}

func (s *scene) stop() { s.process.Load().Stop(syscall.SIGTERM) }

func (s *scene) succeeds() outcome {
	s.Helper()
	out := s.drive(s.T, s.call)
	if out.Error != "" || out.Text != strings.Repeat(openaimock.Word, int(s.MaxTokens/2)) {
		s.Fatalf("the call gave %+v", out)
	}
	return out
}

func (s *scene) fails(cause string) outcome {
	s.Helper()
	out := s.drive(s.T, s.call)
	if out.Error == "" || !strings.Contains(out.Error, cause) {
		s.Fatalf("the call gave %+v, want an error with %q", out, cause)
	}
	return out
}

func (s *scene) failsNamingTheOption(cause string) {
	s.Helper()
	if message := s.fails(cause).Error; !strings.Contains(strings.ToLower(strings.ReplaceAll(message, "_", "")), "sendwhendown") {
		s.Errorf("the error names no option: %s", message)
	}
}

func (s *scene) allReports() (reports []client.Report) {
	s.Helper()
	body := s.reports.String()
	if strings.Contains(body, "private") {
		s.Errorf("a report has a secret: %s", body)
	}
	for lines := json.NewDecoder(strings.NewReader(body)); lines.More(); {
		var report client.Report
		testbed.Must(0, lines.Decode(&report))
		reports = append(reports, report)
	}
	return reports
}

// reported gives the one call's last report, which the daemon must have taken.
func (s *scene) reported(out outcome, status int) client.Report {
	s.Helper()
	reports := s.lastReports()
	if len(reports) != 1 || reports[0].Status != status || reports[0].Reservation == "" || out.Log != "" {
		s.Fatalf("want one report of status %d and an empty log, got %+v and %q", status, reports, out.Log)
	}
	return reports[0]
}

func header(report client.Report) http.Header {
	header := http.Header{}
	for name, value := range report.Headers {
		header.Set(name, value)
	}
	return header
}

// spendsTheRest calls until the budget is used up, which must take that many calls in all.
func (s *scene) spendsTheRest(calls int) {
	s.Helper()
	s.Options.Wait = ""
	for s.mock.Counts().Admitted < calls {
		s.succeeds()
	}
	s.fails("has no room")
	s.sent(calls)
}

func (s *scene) sent(want int) {
	s.Helper()
	if c := s.mock.Counts(); c.Admitted != want || c.Refused+c.Unauthorized > 0 {
		s.Errorf("the deployment saw %+v, want %d admitted and no other", c, want)
	}
}

var behaviours = map[string]func(*scene){
	"asks as told, sends, and reports the figures": func(s *scene) {
		s.Options = options{Wait: "1m30s", Priority: 90, Caller: "planner"}
		report := s.reported(s.succeeds(), http.StatusOK)
		if header(report).Get("X-Ratelimit-Remaining-Tokens") != "991" {
			s.Errorf("reported %v", report.Headers)
		}
		if asked := s.lastAsk(); len(s.asks()) != 1 || asked.Need["tokens"] != 9 || (options{asked.Wait, asked.Priority, asked.Caller, asked.Reserve}) != s.Options {
			s.Errorf("asked %s", s.routes.String())
		}
	},
	"reports a stream": func(s *scene) {
		s.Stream = true
		s.reported(s.succeeds(), http.StatusOK)
	},
	"reports a 429, which stops the next call": func(s *scene) {
		s.mock.Spend(key, service, tokenLimit)
		s.reported(s.fails("429"), http.StatusTooManyRequests)
		s.fails("has no room")
	},
	"warns of a report only if it is lost": func(s *scene) {
		for reason, lost := range map[string]bool{"delayed": false, "reports_off": false, "rate_limited": true} {
			s.ignoredAs.Store(&reason)
			if log := s.succeeds().Log; strings.Contains(log, reason) != lost {
				s.Errorf("for %s it logged %q", reason, log)
			}
		}
	},
	"sends nothing when the wait runs out": func(s *scene) {
		s.Tokens, s.MaxTokens, s.Options.Wait = 601, 600, "50ms"
		s.succeeds()
		s.fails("has no room")
		s.sent(1)
	},
	"says when a need could never fit": func(s *scene) {
		s.succeeds()
		s.Tokens, s.Options.Wait = 2*tokenLimit, "10m"
		s.fails("the most")
		s.sent(1)
	},
	"refuses a grant for another id": func(s *scene) {
		s.Endpoints = map[string]endpoint{"west": s.Endpoints["east"]}
		s.fails("not among this client's endpoints")
		s.sent(0)
	},
	"does not take the daemon's refusal for its death": func(s *scene) {
		s.Service = "gpt-40"
		s.fails("gpt-40")
		s.sent(0)
	},
	"sends without a dead daemon only where it was sent before, and says so once": func(s *scene) {
		s.Endpoints["another service's"] = endpoint{s.mock.URL + "/other", key}
		s.succeeds()
		s.daemon.Kill()
		for i := range 12 {
			if log := s.succeeds().Log; strings.Contains(log, "capsync is down") != (i == 0) {
				s.Errorf("call %d logged %q", i, log)
			}
		}
		s.Service = "never-granted"
		s.failsNamingTheOption("may have a budget")
		s.sent(13)
	},
	"spends its wait only on the start of an outage": func(s *scene) {
		s.succeeds()
		s.daemon.Kill()
		s.Options.Wait = "10m"
		s.succeeds()
		asked := strings.Count(s.routes.String(), service)
		s.succeeds()
		if again := strings.Count(s.routes.String(), service) - asked; asked < 3 || again != 1 {
			s.Errorf("it asked %d times, and for the next call %d", asked, again)
		}
	},
	"sends without a frozen daemon": func(s *scene) {
		s.succeeds()
		s.daemon.Signal(syscall.SIGSTOP)
		testbed.Must(syscall.Wait4(s.daemon.Pid(), nil, syscall.WUNTRACED, nil)) // a signal takes a moment
		if out := s.succeeds(); !strings.Contains(out.Log, "capsync is down") {
			s.Errorf("logged %q", out.Log)
		}
	},
	"fails without the daemon if told to": func(s *scene) {
		s.FailWhenDown = true
		s.succeeds()
		s.daemon.Kill()
		s.fails("no daemon answers")
		s.sent(1)
	},
	"with no list, sends no key, and falls back on what it was granted": func(s *scene) {
		s.Endpoints = nil
		s.fails("401")
		s.daemon.Kill()
		s.fails("401")
		s.Service = "never-granted"
		s.fails("no daemon answers")
	},
}

// budget is for calls that each need $1, and may draw on the reserve.
const budget = "quota \"usd\" {\nlimit = 10\nwindow = \"24h\"\nscope = \"service\"\n}\n"

var withABudget = map[string]func(*scene){
	"does not overspend across a restart": func(s *scene) {
		s.succeeds()
		s.stop()
		s.failsNamingTheOption("has a budget")
		s.comeBack.Store(true)
		s.Options.Wait = "1m"
		if log := s.succeeds().Log; log != "" {
			s.Errorf("logged %q", log)
		}
		s.spendsTheRest(10)
	},
	"does not take an older daemon's silence for no budget": func(s *scene) {
		s.older.Store(true)
		s.succeeds()
		s.stop()
		s.failsNamingTheOption("may have a budget")
		s.sent(1)
	},
	"spends blind if told to": func(s *scene) {
		s.SendWhenDown = true
		s.succeeds()
		s.stop()
		s.succeeds()
		s.Service = "never-granted"
		s.succeeds()
	},
	"brings the cost after a stream, across a restart": func(s *scene) {
		s.Stream, s.Cost = true, 7
		s.stopAtReport.Store(true)
		s.comeBack.Store(true)
		if log := s.succeeds().Log; log != "" {
			s.Errorf("logged %q", log)
		}
		s.Cost = 0
		s.spendsTheRest(4)
	},
	"pays nothing for a grant that it turns down": func(s *scene) {
		s.Endpoints["east"] = endpoint{s.mock.URL + "/other", key}
		if report := s.reported(s.fails("not among this client's endpoints"), 0); !report.Unsent || !report.Inconclusive {
			s.Errorf("reported %+v", report)
		}
		s.Address, s.Endpoints["east"] = s.daemon.Addr, endpoint{s.mock.URL, key}
		s.spendsTheRest(10)
	},
}

func TestClients(t *testing.T) {
	t.Parallel()
	for language, start := range map[string]func(*testing.T) driver{
		"go":         goDriver,
		"python":     program(python, "testdata/agent.py"),
		"asyncio":    program(python, "testdata/agent.py", "asyncio"),
		"javascript": program("node", "testdata/agent.mjs"),
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			drive := start(t)
			for name, behaviour := range behaviours {
				t.Run(name, func(t *testing.T) { behaviour(newScene(t, drive, 24*time.Hour, "")) })
			}
			for name, behaviour := range withABudget {
				t.Run(name, func(t *testing.T) {
					s := newScene(t, drive, 24*time.Hour, budget)
					s.USD, s.Options.Priority = 1, 100
					behaviour(s)
				})
			}
			t.Run("waits for the refill, and is never refused", func(t *testing.T) {
				s := newScene(t, drive, 3*time.Second, "")
				s.Tokens, s.MaxTokens, s.Options.Wait = 801, 800, "1m"
				s.succeeds()
				s.succeeds()
				s.sent(2)
			})
		})
	}
}
