package api_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/api/apitest"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/testbed"
)

const waitingTask = `{"service": "api", "need": {"requests": 1}, "wait": "10m"}`

func TestAWaitOutlastsTheTimeouts(t *testing.T) {
	const timeout = time.Second
	var d apitest.Daemon
	hold := make(chan struct{})
	d.HoldRoutes(hold)
	server := testbed.Must(api.Listen(api.Config{Listen: "127.0.0.1:0"}, &d, api.NewMetrics(true), hclog.NewNullLogger()))
	server.SetTimeouts(timeout)
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(t.Context()) }()
	t.Cleanup(func() { testbed.Must(0, <-ended) })

	time.AfterFunc(2*timeout, func() { close(hold) })
	send(t, http.MethodPost, "http://"+server.Addr()+"/v1/route", strings.NewReader(waitingTask)).want(t, http.StatusOK, "grants")
	if deadline, _ := d.RouteContext().Deadline(); time.Until(deadline) < 10*time.Minute {
		t.Errorf("the daemon had only until %v", deadline)
	}
}

func TestAHangUpEndsTheWait(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	callers, _ := parkCallers(t, s, 1)
	testbed.Must(0, callers[0].Close())
	<-s.RouteContext().Done()
	if err := s.RouteContext().Err(); !errors.Is(err, context.Canceled) {
		t.Errorf("the wait ended with %v", err)
	}
}

func TestAStopAnswersEveryWaitingCaller(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	callers, _ := parkCallers(t, s, 2*crowd)
	s.Stop()
	for i, conn := range callers {
		if status, _, err := readAnswer(conn); status != http.StatusServiceUnavailable {
			t.Fatalf("caller %d got %d, %v", i, status, err)
		}
	}
}

func TestRefusalsOfAWaitNameTheirCause(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	s.SetError(granting.ErrTooManyWaiters)
	route := s.URL + "/v1/route"
	send(t, http.MethodPost, route, strings.NewReader(waitingTask)).want(t, http.StatusTooManyRequests, "too many waiters")
	for body, cause := range map[string]string{
		`{"priority": "high"}`: "priority has a JSON string where it takes a whole number from 0 to 100",
		`{"wait": 20}`:         "wait has a JSON number where it takes a string",
		`{"timeout": "20s"}`:   "wait, priority, caller, session",
	} {
		send(t, http.MethodPost, route, strings.NewReader(body)).want(t, http.StatusBadRequest, cause)
	}
}
