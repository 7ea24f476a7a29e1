package rivals

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/openaimock"
)

const (
	model = "gpt-4o"
	// wait is how long a call may wait for room, and with the longest answer, how long any call may take.
	wait    = 90 * time.Second
	timeout = wait + maxAnswer*perToken
	// An outage is of the middle endpoint, which has a third of the quotas.
	outageFrom, outageLasts = 30 * time.Second, time.Minute
	// stagger is between the starts of the fleets, so that their calls take turns on the CPU.
	stagger = 25 * time.Millisecond
	// lowPct is how full the buckets begin where they are to run out. It is capsync's reserve.
	lowPct = 10
)

// contender is a column of the table.
type contender struct {
	name, library string
	// router has the arguments of LiteLLM's Router.
	router map[string]any
	// loop has its caller try again whenever the Router gives up.
	loop bool
}

// scenario is a load and the endpoints that it meets.
type scenario struct {
	name string
	plan plan
	// perToken is the pace of answers, and scale multiplies the quotas.
	perToken time.Duration
	scale    int
	// low buckets begin nearly empty. Full ones would hide a load of 120% for five minutes.
	low, noFigures bool
	// sessions says that the load is conversations.
	sessions bool
	outage   func(*openaimock.Server) (mend func())
	figures  []figure
}

// trial is one contender in one scenario, on mocks of its own.
type trial struct {
	scenario
	mocks []*openaimock.Server
	// results has the calls of each process.
	results [][]result
	// halfway and atEnd are what the mocks had seen by those times of the load.
	halfway, atEnd openaimock.Counts
}

type result struct {
	Call               call
	Late, Began, Ended float64
	Error              string
	// AnswerID differs from endpoint to endpoint.
	AnswerID string `json:"answer_id"`
	Cached   int
}

// quota gives the endpoints a sixth, a third and a half of the tokens.
func (s scenario) quota(endpoint int) int {
	return max(1, s.scale) * tokensPerMinute / 6 * (endpoint + 1)
}

func tool(name string) string {
	return filepath.Join(testbed.Must(testbed.Root()), ".tools", "rivals", "bin", name)
}

// start is testbed.Run without the output, which would bury the table when a target is missed.
func start(b *testing.B, cmd *exec.Cmd) *testbed.Process {
	p, err := testbed.Start(cmd)
	testbed.Check(b, err)
	b.Cleanup(p.Kill)
	return p
}

// prepare starts the servers, and gives the jobs for fleet.py.
func (t *trial) prepare(b *testing.B, who contender) (jobs []map[string]any) {
	endpoints, config := map[string]any{}, ""
	for i, id := range []string{"small", "medium", "large"} {
		tokens, requests := t.quota(i), t.quota(i)*6/1000
		mock := openaimock.Start(openaimock.Config{Keys: []string{"key"}, Requests: requests, Tokens: tokens, PerToken: t.perToken, ChargeGreater: true, NoFigures: t.noFigures})
		b.Cleanup(mock.Close)
		t.mocks = append(t.mocks, mock)
		endpoints[id] = map[string]any{"url": mock.URL, "key": "key", "tpm": tokens, "rpm": requests}
		config += fmt.Sprintf("endpoint %q { url = %q }\n", id, mock.URL)
	}
	shared := map[string]any{"endpoints": endpoints, "wait": wait.String(), "timeout": timeout.Seconds(), "until": t.plan.length.Seconds()}
	switch who.library {
	case "capsync":
		daemon, err := capsyncbed.Launch(b.TempDir(), fmt.Sprintf("service %q {\n%s}\n", model, config))
		testbed.Check(b, err)
		b.Cleanup(daemon.Kill)
		testbed.Eventually(b, "capsync is ready", daemon.Ready)
		shared["daemon"] = daemon.Addr
	case "litellm":
		shared["router"] = t.router(b, maps.Clone(who.router))
		shared["loop"] = who.loop
	}
	for i, chains := range t.plan.chains {
		job := map[string]any{"name": fmt.Sprint("agent-", i+1), "chains": chains}
		maps.Copy(job, shared)
		jobs = append(jobs, job)
	}
	return jobs
}

// router completes a Router's arguments. Session affinity is only for conversations, since it sends a retry to the endpoint that failed.
func (t *trial) router(b *testing.B, args map[string]any) map[string]any {
	if t.sessions {
		checks, _ := args["optional_pre_call_checks"].([]string)
		args["optional_pre_call_checks"] = append([]string{"session_affinity"}, checks...)
	}
	if args["redis_host"] != nil {
		port := testbed.Must(testbed.FreePorts(1))[0]
		redis := exec.Command(tool("redis-server"), "--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--save", "", "--dir", b.TempDir())
		start(b, redis).AwaitListening(b, testbed.Addr(port))
		args["redis_port"] = port
	}
	return args
}

// play is the mocks' part, from the start of the load to its end.
func (t *trial) play() {
	if t.low {
		for i, mock := range t.mocks {
			mock.Spend("key", model, t.quota(i)*(100-lowPct)/100)
		}
	}
	if t.outage != nil {
		time.AfterFunc(outageFrom, func() { time.AfterFunc(outageLasts, t.outage(t.mocks[1])) })
	}
	time.Sleep(t.plan.length / 2)
	t.halfway = t.counts()
	time.Sleep(t.plan.length / 2)
	t.atEnd = t.counts()
}

func (t *trial) counts() openaimock.Counts { return openaimock.Total(t.mocks) }

// fleet is one contender's processes, for every scenario.
type fleet struct {
	*testbed.Process
	trials  []*trial
	jobs    int
	start   io.Closer
	results string
}

func newFleet(b *testing.B, who contender, scenarios []scenario) *fleet {
	f := &fleet{results: filepath.Join(b.TempDir(), "results.json")}
	var jobs []map[string]any
	for _, s := range scenarios {
		t := &trial{scenario: s}
		f.trials = append(f.trials, t)
		jobs = append(jobs, t.prepare(b, who)...)
	}
	f.jobs = len(jobs)
	planFile := testbed.TempFile(b, "plan.json", string(testbed.Must(json.Marshal(jobs))))
	cmd := exec.Command(tool("python"), "fleet.py", who.library, planFile, f.results)
	// The environment has no proxy and no key. The rest is LiteLLM's advice for production.
	cmd.Env = []string{"PYTHONPATH=../../clients/python", "LITELLM_LOCAL_MODEL_COST_MAP=True", "LITELLM_MODE=PRODUCTION", "LITELLM_LOG=ERROR"}
	f.start = testbed.Must(cmd.StdinPipe())
	f.Process = start(b, cmd)
	return f
}

func (f *fleet) awaitReady(b *testing.B) {
	for strings.Count(f.Output(), "ready\n") < f.jobs {
		select {
		case <-f.Done():
			b.Fatalf("fleet.py ended before it was ready:\n%s", f.Output())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (f *fleet) collect(b *testing.B) {
	if code := f.Wait(timeout + testbed.Patience); code != 0 {
		b.Fatalf("fleet.py ended with %d:\n%s", code, f.Output())
	}
	var results [][]result
	testbed.Check(b, json.Unmarshal([]byte(testbed.ReadFile(f.results)), &results))
	for _, t := range f.trials {
		n := len(t.plan.chains)
		t.results, results = results[:n], results[n:]
	}
}

// run puts every contender through every scenario at once. It gives the trials by scenario, and then by contender.
func run(b *testing.B, contenders []contender, scenarios []scenario) [][]*trial {
	var fleets []*fleet
	for _, who := range contenders {
		fleets = append(fleets, newFleet(b, who, scenarios))
	}
	for _, f := range fleets {
		f.awaitReady(b)
	}
	var playing sync.WaitGroup
	for _, f := range fleets {
		for _, t := range f.trials {
			playing.Go(t.play)
		}
		time.Sleep(stagger)
		_ = f.start.Close()
	}
	playing.Wait()
	trials := make([][]*trial, len(scenarios))
	for _, f := range fleets {
		f.collect(b)
		for i, t := range f.trials {
			trials[i] = append(trials[i], t)
		}
	}
	return trials
}
