package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// The client runs against the real daemon in e2e/routing. These are the answers that are hard to get there.

func TestObeyWaitsAsLongAsTheDirectiveSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch{out: io.Discard}
		for _, tc := range []struct {
			directive directive
			want      time.Duration
		}{
			{directive{Action: "defer", Until: time.Now().Add(time.Hour)}, time.Hour},
			{directive{Action: "defer", Until: time.Now().Add(-time.Hour)}, minPause},
			{directive{Action: "throttle", MaxPerS: 50}, time.Second},
			{directive{Action: "throttle", MaxPerS: 0.25}, 4 * time.Second},
		} {
			start := time.Now()
			if err := b.obey(t.Context(), tc.directive); err != nil || time.Since(start) != tc.want {
				t.Errorf("%+v: waited %v with error %v, want %v", tc.directive, time.Since(start), err, tc.want)
			}
		}
		for _, action := range []string{"halt", "verify", "something new"} {
			if b.obey(t.Context(), directive{Action: action}) == nil {
				t.Errorf("the client went on after %q", action)
			}
		}
	})
}

func TestReservationIsGivenBackAfterAFailure(t *testing.T) {
	var released atomic.Bool
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/route", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"reservation": "r-1", "expires_at": "2999-01-01T00:00:00Z", "grants": [{"address": %q, "amount": {"requests": 5}}]}`, r.Host)
	})
	mux.HandleFunc("DELETE /v1/reservations/r-1", func(http.ResponseWriter, *http.Request) { released.Store(true) })
	server := httptest.NewServer(mux)
	defer server.Close()

	b := batch{capsync: capsync{url: server.URL}, path: "/missing", left: 5, out: io.Discard}
	if err := b.run(t.Context()); err == nil || !strings.Contains(err.Error(), "404") || !released.Load() || b.left != 5 {
		t.Errorf("error %v, released %t, %d left", err, released.Load(), b.left)
	}
}
