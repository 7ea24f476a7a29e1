package client

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/capsync/capsync/guard"
)

// The suite in e2e/agents holds the Transport to a real daemon and SDK. These are the cases that only Go has.

// granted gives a Transport whose daemon grants every request to a vendor, and what the daemon has been reported.
func granted(t *testing.T, answer http.HandlerFunc) (*Transport, func() string) {
	vendor := httptest.NewServer(answer)
	t.Cleanup(vendor.Close)
	var mu sync.Mutex
	var reports strings.Builder
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if r.URL.Path == "/v1/reports" {
			_, _ = io.Copy(&reports, r.Body)
		}
		fmt.Fprintf(w, `{"ignored": [], "knows": ["open"], "reservation": "r", "discovery_capacity_directive": {"action": "proceed"},
			"grants": [{"resource_id": "a", "url": %q}]}`, vendor.URL)
	}))
	t.Cleanup(daemon.Close)
	capsync, err := New(Config{Address: daemon.URL})
	if err != nil {
		t.Fatal(err)
	}
	return &Transport{Client: capsync, Service: "llm"}, func() string {
		mu.Lock()
		defer mu.Unlock()
		return reports.String()
	}
}

func post(t *testing.T, transport *Transport, path string, body io.Reader) io.ReadCloser {
	t.Helper()
	resp, err := (&http.Client{Transport: transport}).Post(BaseURL+path, "application/json", body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.Body
}

func TestAnAnswerThatIsClosedUnreadCountsAsServed(t *testing.T) {
	transport, reports := granted(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	post(t, transport, "chat/completions", nil).Close()
	if got := reports(); !strings.Contains(got, `"status":200`) || strings.Contains(got, "inconclusive") || strings.Contains(got, "used") {
		t.Errorf("reported %s", got)
	}
}

func TestAStreamThatIsClosedDuringAReadIsNoFailure(t *testing.T) {
	transport, reports := granted(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, ":")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	const calls = 20
	var readers sync.WaitGroup
	for range calls {
		body := post(t, transport, "chat/completions", nil)
		readers.Go(func() {
			_, _ = body.Read(make([]byte, 1))
			readers.Go(func() { body.Close() })
			_, _ = io.Copy(io.Discard, body)
		})
	}
	readers.Wait()
	if got := reports(); strings.Count(got, `"inconclusive":true`) != calls || strings.Count(got, `"status":200`) != 2*calls {
		t.Errorf("want an open and an inconclusive report of each call, got %s", got)
	}
}

func TestAnUploadThatCannotBeRewoundIsSentOnce(t *testing.T) {
	transport, reports := granted(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		http.Error(w, string(body), http.StatusTooManyRequests)
	})
	transport.Need = func(*http.Request) RouteRequest {
		return RouteRequest{Task: guard.Task{Need: guard.Amounts{"requests": 1}}}
	}
	answer := post(t, transport, "audio", io.MultiReader(strings.NewReader("sound")))
	defer answer.Close()
	if echo, _ := io.ReadAll(answer); string(echo) != "sound\n" || strings.Count(reports(), `"status":429`) != 1 {
		t.Errorf("the vendor had %q, and the reports are %s", echo, reports())
	}
}

func TestARequestWithNoEndpointAndNoNeedSaysWhatToDo(t *testing.T) {
	resp, err := (&http.Client{Transport: &Transport{}}).Get(BaseURL + "files")
	if err == nil {
		resp.Body.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "base URL, or set Need") {
		t.Errorf("the error is %v", err)
	}
}

func TestWhatATransportRemembersIsBounded(t *testing.T) {
	var r recent[int]
	const keys = 5*recentKeys + 1
	for i := range keys {
		r.put(fmt.Sprint(i), i)
	}
	if oldest := keys - recentKeys; r.get(fmt.Sprint(oldest)) != oldest || len(r.newer)+len(r.older) > 2*recentKeys {
		t.Errorf("it keeps %d keys, and has %d for %d", len(r.newer)+len(r.older), r.get(fmt.Sprint(oldest)), oldest)
	}
}
