package limited_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

// expect asks for a path and checks the status and, in pairs, the headers.
func expect(t *testing.T, s *limited.Server, path string, status int, headers ...string) {
	t.Helper()
	resp, err := http.Get(s.URL(path))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != status {
		t.Fatalf("%s: status %d, want %d", path, resp.StatusCode, status)
	}
	for i := 0; i < len(headers); i += 2 {
		if got := resp.Header.Get(headers[i]); got != headers[i+1] {
			t.Fatalf("%s: %s is %q, want %q", path, headers[i], got, headers[i+1])
		}
	}
}

func TestEveryKindRefusesPastItsLimit(t *testing.T) {
	for _, kind := range []limited.Kind{limited.FixedWindow, limited.SlidingWindow, limited.TokenBucket} {
		t.Run(kind.String(), func(t *testing.T) {
			s := limited.Start(t, limited.Config{Kind: kind, Limit: 100, Window: 100 * time.Hour})
			s.SetHeadroom(2)
			expect(t, s, limited.QuotaPath, 200, "X-RateLimit-Limit", "100", "X-RateLimit-Remaining", "2")
			expect(t, s, limited.ProbePath, 200, "X-RateLimit-Remaining", "1")
			expect(t, s, "/", 200, "X-RateLimit-Remaining", "0")
			expect(t, s, "/", 429, "X-RateLimit-Remaining", "0")
			expect(t, s, limited.HealthPath, 200, "X-RateLimit-Limit", "")
			if got, want := s.Counts(), (limited.Counts{Served: 1, Refused: 1, Probes: 2, ProbesServed: 1}); got != want {
				t.Errorf("counts %+v, want %+v", got, want)
			}
			s.Refill()
			s.Spend(30)
			expect(t, s, "/", 200, "X-RateLimit-Remaining", "69")
		})
	}
}

func TestFixedWindowComesBackWhole(t *testing.T) {
	s := limited.Start(t, limited.Config{Window: 200 * time.Millisecond})
	s.Spend(1000)
	testbed.Eventually(t, "the window resets", func() error {
		switch left := s.Remaining(); left {
		case 0:
			return errors.New("nothing is left")
		case 1000:
		default:
			t.Errorf("%d came back, not the whole limit", left)
		}
		return nil
	})
}

func TestFixedWindowEndsAWindowAfterItsOrigin(t *testing.T) {
	origin := time.Now().Truncate(time.Second).Add(-10 * time.Minute)
	s := limited.Start(t, limited.Config{Origin: origin})
	expect(t, s, "/", 200, "X-RateLimit-Reset", fmt.Sprint(origin.Add(time.Hour).Unix()))
}

func TestTokensRunOutBeforeRequests(t *testing.T) {
	s := limited.Start(t, limited.Config{Tokens: 500})
	s.SpendTokens(100)
	expect(t, s, "/?tokens=300", 200, "X-RateLimit-Remaining-Tokens", "100", "X-RateLimit-Remaining-Requests", "999")
	expect(t, s, "/?tokens=300", 429, "X-RateLimit-Remaining-Tokens", "100")
}

func TestNoFiguresEvenWhenRefusing(t *testing.T) {
	s := limited.Start(t, limited.Config{Limit: 1, NoFigures: true})
	expect(t, s, "/", 200, "X-RateLimit-Remaining", "")
	expect(t, s, "/", 429, "Retry-After", "")
}

func TestHangingSparesLiveness(t *testing.T) {
	s := limited.Start(t, limited.Config{})
	s.SetHanging(true)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	resp, err := http.DefaultClient.Do(testbed.Must(http.NewRequestWithContext(ctx, http.MethodGet, s.URL("/"), nil)))
	if err == nil {
		resp.Body.Close()
		t.Fatal("a hanging server answered")
	}
	expect(t, s, limited.HealthPath, 200)
	s.SetHanging(false)
	s.SetHealthy(false)
	expect(t, s, "/", 200)
	expect(t, s, limited.HealthPath, 503)
}

func TestOnlyLoopback(t *testing.T) {
	if _, err := limited.Launch(limited.Config{Host: "not-an-address"}); err == nil {
		t.Error("a server started off loopback")
	}
}

func TestANewLimitKeepsWhatWasSpent(t *testing.T) {
	for _, kind := range []limited.Kind{limited.FixedWindow, limited.SlidingWindow} {
		s := limited.Start(t, limited.Config{Kind: kind, Limit: 10, Window: 100 * time.Hour})
		s.Spend(10)
		s.SetLimit(20)
		expect(t, s, "/", 200, "X-RateLimit-Limit", "20", "X-RateLimit-Remaining", "9")
	}
	s := limited.Start(t, limited.Config{Kind: limited.TokenBucket, Limit: 10, Window: 100 * time.Hour})
	s.SetLimit(5)
	expect(t, s, "/", 200, "X-RateLimit-Remaining", "4", "X-RateLimit-Reset", "72000")
}

func TestALimitThatNoHeaderShowsSpendsNoStatedQuota(t *testing.T) {
	s := limited.Start(t, limited.Config{PerSecond: 1})
	testbed.Eventually(t, "a call is refused", func() error {
		resp, err := http.Get(s.URL("/"))
		testbed.Check(t, err)
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusTooManyRequests || resp.Header.Get("Retry-After") != "" {
			return fmt.Errorf("got %s, %v", resp.Status, resp.Header)
		}
		return nil
	})
	if left, served := s.Remaining(), s.Counts().Served; left+served != 1000 {
		t.Errorf("%d are left after %d were served", left, served)
	}
}

func TestFailuresSpendNothing(t *testing.T) {
	s := limited.Start(t, limited.Config{})
	s.Fail(1, http.StatusServiceUnavailable)
	expect(t, s, "/", 503, "X-RateLimit-Remaining", "")
	expect(t, s, "/", 200, "X-RateLimit-Remaining", "999")
}

func TestSlotsRefuseOrQueue(t *testing.T) {
	shows := func(s *limited.Server, parts ...string) {
		testbed.Eventually(t, "the metrics show it", func() error {
			resp, err := http.Get(s.URL(limited.MetricsPath))
			testbed.Check(t, err)
			defer resp.Body.Close()
			return testbed.Holds(string(testbed.Must(io.ReadAll(resp.Body))), parts...)
		})
	}
	const running, waiting = `running{engine="0",model_name="org/model"} `, `waiting{engine="0",model_name="org/model"} `
	for _, queue := range []bool{false, true} {
		s := limited.Start(t, limited.Config{Slots: 1, Queue: queue})
		stream, err := http.Get(s.URL("/?lasts=1h&stream"))
		testbed.Check(t, err)
		shows(s, running+"1", waiting+"0")
		if queue {
			go func() {
				if resp, err := http.Get(s.URL("/?lasts=1h")); err == nil {
					resp.Body.Close()
				}
			}()
			shows(s, running+"1", waiting+"1")
		} else {
			expect(t, s, "/", 429)
		}
		stream.Body.Close()
		shows(s, running+map[bool]string{false: "0", true: "1"}[queue], waiting+"0")
	}
}
