package limits

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/errgroup"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// clients is how many programs the agents are spread over. Those of one program share its retryer.
const clients = 4

// fleet is agents that call some endpoints, under the trial's set-up.
type fleet struct {
	*trial
	servers  []*limited.Server
	http     *http.Client
	retryers []*retry.Attempt
}

// startFleet starts a server for each config and, if the set-up has it, capsync with more lines in its service block.
func (t *trial) startFleet(settings string, configs ...limited.Config) *fleet {
	f := &fleet{trial: t, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 200}}}
	t.Cleanup(f.http.CloseIdleConnections)
	for range clients {
		f.retryers = append(f.retryers, retry.NewAttemptMiddleware(retry.NewAdaptiveMode(), func(request any) any { return request }))
	}
	t.prepare(func() {
		endpoints := map[string]*limited.Server{}
		for i, cfg := range configs {
			// A client doesn't start with a fixed window.
			cfg.Origin = time.Now().Add(-cfg.Window * 2 / 5)
			f.servers = append(f.servers, limited.Start(t, cfg))
			endpoints[instanceID(i)] = f.servers[i]
		}
		if !t.hasCapsync() {
			return
		}
		config, daemons := rig.Service(service, rig.EndpointBlocks(endpoints), settings), 1
		if t.setup == withPeers {
			config, daemons = config+rig.New(t, rig.Etcd).Block()+`peers { advertise = "$LISTEN" }`+"\n", 2
		}
		for range daemons {
			t.add(capsyncbed.StartReady(t, rig.New(t, rig.Endpoints).Block()+config))
		}
	})
	return f
}

func instanceID(i int) string { return fmt.Sprint("api-", i) }

// crew is greedy agents: each makes its next call as soon as it may.
type crew struct {
	agents int
	// A call lasts from shortest to longest. A stream's headers come at its start.
	shortest, longest time.Duration
	stream            bool
	// They start calls from one time until another.
	from, until time.Duration
}

// run returns when the last call of the crews has ended.
func (f *fleet) run(crews ...crew) { testbed.Check(f, f.launch(crews...).Wait()) }

func (f *fleet) launch(crews ...crew) *errgroup.Group {
	agents, ctx := errgroup.WithContext(f.Context())
	number := 0
	for _, c := range crews {
		for range c.agents {
			a := &agent{fleet: f, number: number, turn: number}
			agents.Go(func() error { return a.work(ctx, c) })
			number++
		}
	}
	return agents
}

// job is the work of one call.
type job struct {
	lasts  time.Duration
	stream bool
}

func (j job) query() string {
	if j.stream {
		return fmt.Sprintf("/?lasts=%dns&stream", j.lasts)
	}
	return fmt.Sprintf("/?lasts=%dns", j.lasts)
}

type agent struct {
	*fleet
	number int
	// turn picks the endpoint, where capsync doesn't.
	turn int
}

func (a *agent) work(ctx context.Context, c crew) error {
	ctx, cancel := context.WithDeadline(ctx, a.start.Add(c.until))
	defer cancel()
	complete := a.askFirst
	switch a.setup {
	case backoff:
		complete = a.backOff
	case adaptive:
		complete = a.adapt
	}
	random := rand.New(rand.NewPCG(seed, uint64(a.number)))
	for load.SleepUntil(ctx, a.start.Add(c.from)) {
		j := job{c.shortest + time.Duration(random.Float64()*float64(c.longest-c.shortest)), c.stream}
		if err := complete(ctx, j); err != nil {
			return err
		}
	}
	return nil
}

// send makes one attempt, which outlasts its crew's time. It calls meanwhile with a response whose body is still to come.
func (a *agent) send(addr string, j job, meanwhile func(head client.Report, ended <-chan struct{}) error) (client.Report, error) {
	sent := time.Now()
	resp, err := a.http.Do(testbed.Must(http.NewRequestWithContext(a.Context(), http.MethodGet, "http://"+addr+j.query(), nil)))
	if err != nil {
		return client.Report{}, err
	}
	defer resp.Body.Close()
	head := capsyncbed.ReportOf("", sent, resp.StatusCode, resp.Header)
	var streaming errgroup.Group
	ended := make(chan struct{})
	if meanwhile != nil && resp.ContentLength < 0 {
		open := head
		streaming.Go(func() error { return meanwhile(open, ended) })
		head.Headers = nil
	}
	_, err = io.Copy(io.Discard, resp.Body)
	a.log(addr, sent, resp.StatusCode)
	if time.Since(sent) > j.lasts+load.LateAfter {
		a.late.Add(1)
	}
	close(ended)
	return head, errors.Join(err, streaming.Wait())
}

// sendToNext takes the endpoints in turn.
func (a *agent) sendToNext(j job) (status int, err error) {
	a.turn++
	head, err := a.send(a.servers[a.turn%len(a.servers)].Addr(), j, nil)
	return head.Status, err
}

const firstPause = time.Second / 2

// backOff waits after a failure, doubling up to 8 s, as OpenAI's SDKs do.
func (a *agent) backOff(ctx context.Context, j job) error {
	for pause := firstPause; ; pause = min(2*pause, 8*time.Second) {
		status, err := a.sendToNext(j)
		if err != nil || status == http.StatusOK || !load.SleepUntil(ctx, time.Now().Add(pause-rand.N(pause/4))) {
			return err
		}
	}
}

// adapt goes through the AWS SDK's own retry middleware, in adaptive mode and with its defaults. It hears of a 429 as Bedrock words it.
func (a *agent) adapt(ctx context.Context, j job) (broken error) {
	attempt := func(context.Context, middleware.FinalizeInput) (out middleware.FinalizeOutput, meta middleware.Metadata, err error) {
		var status int
		switch status, broken = a.sendToNext(j); status {
		case http.StatusOK:
		case http.StatusTooManyRequests:
			err = &smithy.GenericAPIError{Code: "ThrottlingException"}
		default:
			err = &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: &http.Response{StatusCode: status}}, Err: errors.New("it failed")}
		}
		return out, meta, err
	}
	// When the SDK gives up, the agent goes on to its next call.
	_, _, _ = a.retryers[a.number%clients].HandleFinalize(ctx, middleware.FinalizeInput{}, middleware.FinalizeHandlerFunc(attempt))
	return broken
}

// ask waits for a grant, and gives an answer without one if ctx ends first.
func (a *agent) ask(ctx context.Context) (client.RouteAnswer, error) {
	request := client.RouteRequest{Service: service, Task: guard.Task{Need: guard.Amounts{guard.UnitRequests: 1}}, Wait: "20s"}
	for {
		answer, err := a.daemon().Route(ctx, request)
		if err == nil && len(answer.Grants) > 0 {
			return answer, nil
		}
		if !load.SleepUntil(ctx, time.Now().Add(time.Second/10)) {
			return client.RouteAnswer{}, nil
		}
		if err != nil {
			return answer, err
		}
	}
}

func (a *agent) daemon() *client.Client { return a.askers[a.number%len(a.askers)] }

// askFirst sends where capsync grants, and reports as its clients do. After a 429 it asks again at once,
// and after another failure, which the clients leave to the SDK, a little later.
func (a *agent) askFirst(ctx context.Context, j job) error {
	for {
		answer, err := a.ask(ctx)
		if err != nil || len(answer.Grants) == 0 {
			return err
		}
		report := func(r client.Report) error {
			r.Reservation = answer.Reservation
			taken, err := a.daemon().Report(a.Context(), r)
			return errors.Join(err, taken.Lost())
		}
		renew := func(r client.Report, ended <-chan struct{}) error {
			for r.Open = true; ; r.Headers = nil {
				if err := report(r); err != nil {
					return err
				}
				select {
				case <-ended:
					return nil
				case <-time.After(client.DefaultReserve / 3):
				}
			}
		}
		if !slices.Contains(answer.Knows, "open") {
			renew = nil
		}
		last, err := a.send(answer.Grants[0].Address, j, renew)
		if err == nil {
			err = report(last)
		}
		if err != nil || last.Status == http.StatusOK {
			return err
		}
		if last.Status != http.StatusTooManyRequests {
			load.SleepUntil(ctx, time.Now().Add(firstPause))
		}
	}
}
