package consul_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

// electionBed gives each daemon the next of its agents in turn.
type electionBed struct {
	agents []*consulbed.Agent
	cfg    consul.Config
	opened int
}

// newElectionBed has the shipped policy, with a default of deny, and in agent mode two nodes.
func newElectionBed(t *testing.T, mode consul.Mode) *electionBed {
	clients := 0
	if mode == consul.ModeAgent {
		clients = 1
	}
	// Agents store their network coordinates now and then, which would look like capsync's writes.
	agents := consulbed.StartCluster(t, 1, clients, consulbed.Options{ACL: true, Config: "disable_coordinates = true"})
	token := testbed.Must(agents[0].NewToken(consulbed.Policy(t, string(mode))))
	return &electionBed{agents: agents, cfg: consul.Config{Mode: mode, Token: token.SecretID}}
}

func (b *electionBed) OpenVia(t *testing.T, dryRun bool, via func(string) string) adapters.Registry {
	b.opened++
	cfg := b.cfg
	cfg.DryRun, cfg.Address = dryRun, via(b.agents[b.opened%len(b.agents)].Addr)
	return open(t, cfg)
}

func (b *electionBed) RaftIndex(t *testing.T) uint64 {
	var self struct {
		Stats struct{ Raft map[string]string }
	}
	_, err := b.agents[0].Client.Raw().Query("/v1/agent/self", &self, nil)
	must(t, err)
	return testbed.Must(strconv.ParseUint(self.Stats.Raft["last_log_index"], 10, 64))
}

func TestElection(t *testing.T) {
	t.Parallel()
	for _, mode := range bothModes() {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			adaptertest.RunElection(t, func(t *testing.T) adaptertest.ElectionBed { return newElectionBed(t, mode) })
		})
	}
}

// An agent that is stopped takes its node's sessions with it, and its daemon can't hear of that.
func TestElectionWaitsOutAGranterWhoseAgentLeft(t *testing.T) {
	t.Parallel()
	b := newElectionBed(t, consul.ModeAgent)
	var relay *testbed.Relay
	first := adaptertest.Campaign(t, b.OpenVia(t, false, func(server string) string {
		relay = testbed.StartRelay(t, server)
		return relay.Addr
	}), "127.0.0.1:1").AwaitTerm(t)
	other := adaptertest.Campaign(t, b.OpenVia(t, false, func(server string) string { return server }), "127.0.0.1:2")
	other.Await(t, "each peer has its node", func(r adapters.Roster) bool {
		return len(r.Peers) == 2 && r.Peers[0].Node == "n2" && r.Peers[1].Node == "n1"
	})

	relay.SetCut(true)
	go func() { _ = b.agents[1].Client.Agent().Leave() }() // it answers only after it has drained
	if other.AwaitTerm(t); first.Valid() {
		t.Error("two terms are valid at once")
	}
}

func TestElectionNamesAMissingRuleAndTakesANewToken(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{ACL: true})
	b.cfg.TokenFile = filepath.Join(t.TempDir(), "token")
	use := func(rules ...string) {
		must(t, os.WriteFile(b.cfg.TokenFile, []byte(b.token(t, rules...).SecretID), 0o600))
	}
	asksFor := func(c *adaptertest.Candidate, rule string) {
		t.Helper()
		c.Await(t, "the problem names "+rule, func(r adapters.Roster) bool { return strings.Contains(r.Problem, "add the rule "+rule) })
	}
	const sessions, keys = `session_prefix "" { policy = "write" }`, `key_prefix "capsync/fleet/" { policy = "write" }`
	use(readOnly)
	dry := b.cfg
	dry.DryRun = true
	asksFor(adaptertest.Campaign(t, open(t, dry), "127.0.0.1:2"), `key_prefix "capsync/fleet/" { policy = "read" }`)
	c := adaptertest.Campaign(t, open(t, b.cfg), "127.0.0.1:1")
	asksFor(c, sessions)
	use(readOnly, sessions)
	asksFor(c, keys)
	use(readOnly, sessions, keys)
	c.AwaitTerm(t)
}

func TestElectionIgnoresAStoreThatArrivesLate(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	p := b.behindProxy(t)
	term := adaptertest.Campaign(t, open(t, b.cfg), "127.0.0.1:1").AwaitTerm(t)
	must(t, term.Store(t.Context(), []byte("same")))

	var held atomic.Pointer[[]byte]
	p.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/v1/txn" || held.Load() != nil {
			return false
		}
		held.Store(new(testbed.Must(io.ReadAll(r.Body))))
		w.WriteHeader(http.StatusGatewayTimeout)
		return true
	})
	if err := term.Store(t.Context(), []byte("older")); err == nil || !term.Valid() {
		t.Fatalf("a store that was held up gave %v, and the term is valid: %t", err, term.Valid())
	}
	// The hard case: Consul would take the newer state for no change.
	must(t, term.Store(t.Context(), []byte("same")))
	late := testbed.Must(http.NewRequestWithContext(t.Context(), http.MethodPut, "http://"+b.Addr+"/v1/txn", bytes.NewReader(*held.Load())))
	resp, err := http.DefaultClient.Do(late)
	must(t, err)
	must(t, resp.Body.Close())
	if state, err := term.Load(t.Context()); string(state) != "same" || resp.StatusCode != http.StatusConflict {
		t.Errorf("the late store got %s, and left %q, %v", resp.Status, state, err)
	}
}

// These keys and values are a stored format.
func TestElectionReadsALaterReleaseAndSkipsWhatItCannot(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	const peers = "capsync/fleet/election/peers/"
	hold := func(value string) (session string) {
		session, _, err := b.Client.Session().CreateNoChecks(nil, nil)
		must(t, err)
		_, _, err = b.Client.KV().Acquire(&api.KVPair{Key: peers + session, Value: []byte(value), Session: session}, nil)
		must(t, err)
		return session
	}
	put := func(key, value string) {
		testbed.Must(b.Client.KV().Put(&api.KVPair{Key: key, Value: []byte(value)}, nil))
	}
	later := hold(`{"v":2,"address":"127.0.0.1:2","member":"m","node":"n","zone":"z"}`)
	hold("not JSON")
	put(peers+"imported", `{"v":1,"address":"127.0.0.1:3"}`)
	put("capsync/fleet/election/term", `{"v":2,"term":"t","session":"`+later+`","host":"n1","since":1}`)
	put("capsync/fleet/grants", "spent")

	c := adaptertest.Campaign(t, open(t, b.cfg), "127.0.0.1:1")
	c.Await(t, "the later release grants", func(r adapters.Roster) bool {
		return r.Granter == "127.0.0.1:2" && len(r.Peers) == 2 &&
			r.Peers[0].Address == "127.0.0.1:1" && r.Peers[1] == adapters.Peer{Address: "127.0.0.1:2", Member: "m", Node: "n"}
	})
	testbed.Must(b.Client.Session().Destroy(later, nil))
	if state, err := c.AwaitTerm(t).Load(t.Context()); string(state) != "spent" {
		t.Errorf("loaded %q, %v", state, err)
	}
}
