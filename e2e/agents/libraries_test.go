//go:build interop

package agents

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// ending is how a call went, as its report says.
type ending struct {
	status               int
	retryAfter           string
	unsent, inconclusive bool
}

// endings are by service. The endpoint of each behaves as its name says.
var endings = map[string]ending{
	"serves":    {status: http.StatusOK},
	"refuses":   {status: http.StatusTooManyRequests, retryAfter: "1"},
	"silent":    {},
	"hangs-up":  {},
	"closed":    {unsent: true},
	"cancelled": {inconclusive: true},
}

func misbehave(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // only then does the server see the caller leave
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Set-Cookie", "session=private")
	switch strings.Split(r.URL.Path, "/")[1] {
	case "serves":
		fmt.Fprint(w, `{"status": "completed", "choices": [{"message": {"role": "assistant", "content": "pong"}, "finish_reason": "stop"}]}`)
	case "refuses":
		w.Header().Set("Retry-After", "1")
		w.Header().Set("X-Amzn-Errortype", "ThrottlingException")
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"message": "Too many requests"}`)
	case "hangs-up":
		panic(http.ErrAbortHandler)
	default:
		<-r.Context().Done()
	}
}

// newEndings is a scene with a service for each of endings.
func newEndings(t *testing.T, drive driver) *scene {
	server := httptest.NewUnstartedServer(http.HandlerFunc(misbehave))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true) // Bedrock's SDK for JavaScript speaks nothing else
	server.Start()
	t.Cleanup(server.Close)
	var config strings.Builder
	for name := range endings {
		url := server.URL + "/" + name
		if name == "closed" {
			url = "http://" + testbed.Addr(testbed.Must(testbed.FreePorts(1))[0])
		}
		fmt.Fprintf(&config, "service %q {\nendpoint \"east\" {\nurl = %q\n}\n}\n", name, url)
	}
	s := &scene{T: t, drive: drive}
	s.start(config.String())
	return s
}

func (s *scene) ends(library, service string, want ending) {
	s.Helper()
	s.Library, s.Service = library, service
	before := len(s.allReports())
	s.drive(s.T, s.call)
	reports := s.allReports()[before:]
	if len(reports) != 1 {
		s.Fatalf("%s, %s: the reports are %+v", library, service, reports)
	}
	r := reports[0]
	if got := (ending{r.Status, header(r).Get("Retry-After"), r.Unsent, r.Inconclusive}); got != want {
		s.Errorf("%s, %s: reported %+v, want %+v", library, service, got, want)
	}
}

func TestEachLibrarysOutcomeIsRead(t *testing.T) {
	t.Parallel()
	for language, tc := range map[string]struct {
		start               func(*testing.T) driver
		libraries, mistakes []string
	}{
		"go": {func(*testing.T) driver { return netHTTP }, []string{"net/http"}, []string{"a header that is not valid"}},
		"python": {
			program(python, "testdata/libraries.py"),
			[]string{"httpx", "requests", "openai", "boto3", "aiohttp"},
			[]string{"a parsed completion", "a forgotten done", "the caller's own error", "the caller's own database"},
		},
		"javascript": {
			program("node", "testdata/libraries.mjs"),
			[]string{"fetch", "openai", "axios", "octokit", "ai", "aws"},
			[]string{"a parsed completion", "the caller's own error"},
		},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			drive := tc.start(t)
			for _, library := range tc.libraries {
				s := newEndings(t, drive)
				for service, want := range endings {
					// In Python it is a task that is cancelled, whatever it awaits.
					if service != "cancelled" || language != "python" || library == "aiohttp" {
						s.ends(library, service, want)
					}
				}
			}
			for _, mistake := range tc.mistakes {
				newEndings(t, drive).ends(mistake, "serves", ending{inconclusive: true})
			}
			if language == "javascript" {
				newEndings(t, drive).ends("ai, after its retries", "refuses", endings["refuses"])
			}
		})
	}
}

func netHTTP(t *testing.T, c call) outcome {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	caller := http.Client{Transport: &client.Transport{
		Client: testbed.Must(client.New(client.Config{Address: c.Address, Token: c.Token})),
		Need: func(*http.Request) client.RouteRequest {
			return client.RouteRequest{Service: c.Service, Task: guard.Task{Need: guard.Amounts{"requests": 1}}}
		},
	}}
	req := testbed.Must(http.NewRequestWithContext(ctx, http.MethodPost, client.BaseURL, nil))
	switch {
	case c.Service == "silent":
		caller.Timeout = time.Second
	case c.Service == "cancelled":
		time.AfterFunc(time.Second, cancel)
	case c.Library == "a header that is not valid":
		req.Header.Set("User-Agent", "two\nlines")
	}
	if resp, err := caller.Do(req); err == nil {
		resp.Body.Close()
	}
	return outcome{}
}
