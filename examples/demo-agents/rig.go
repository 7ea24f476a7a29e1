package main

import (
	"fmt"
	"os"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/openaimock"
)

const (
	model = "gpt-4o"
	// tokensPerMinute is the sum of the deployments' quotas, which are a sixth, a third and a half of it.
	tokensPerMinute = 360_000
	// startPct is how full the buckets begin. Full ones would hide an overload for five minutes.
	startPct = 10
	perToken = 2 * time.Millisecond
)

var deployments = []string{"small", "medium", "large"}

func quota(deployment int) int { return tokensPerMinute / 6 * (deployment + 1) }

// rig is the mock deployments, and the daemon if there is one.
type rig struct {
	mocks     []*openaimock.Server
	endpoints map[string]client.Endpoint
	daemon    *capsyncbed.Daemon
	capsync   *client.Client
	dir       string
}

// start gives a rig to close, even beside an error.
func start(guarded bool) (r *rig, err error) {
	r = &rig{endpoints: map[string]client.Endpoint{}}
	config := fmt.Sprintf("service %q {\n", model)
	for i, id := range deployments {
		mock := openaimock.Start(openaimock.Config{Keys: []string{id}, Requests: 500, Tokens: quota(i), PerToken: perToken, ChargeGreater: true})
		r.mocks = append(r.mocks, mock)
		r.endpoints[id] = client.Endpoint{URL: mock.URL, Key: id}
		config += fmt.Sprintf("endpoint %q { url = %q }\n", id, mock.URL)
	}
	if guarded {
		if r.dir, err = os.MkdirTemp("", "capsync-agents-"); err != nil {
			return r, err
		}
		daemon, err := capsyncbed.Launch(r.dir, config+"}\n")
		if err != nil {
			return r, err
		}
		r.daemon, r.capsync = daemon, daemon.Client()
		if err := testbed.Await(testbed.Patience, daemon.Ready); err != nil {
			return r, fmt.Errorf("start capsync: %w\n%s", err, daemon.Output())
		}
	}
	for i, id := range deployments {
		r.mocks[i].Spend(id, model, quota(i)*(100-startPct)/100)
	}
	return r, nil
}

func (r *rig) close() {
	if r.daemon != nil {
		r.daemon.Kill()
	}
	for _, mock := range r.mocks {
		mock.Close()
	}
	os.RemoveAll(r.dir)
}
