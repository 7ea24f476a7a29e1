package consul_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

const readOnly = `agent_prefix "" { policy = "read" } node_prefix "" { policy = "read" } service_prefix "" { policy = "read" } key_prefix "capsync/overrides/" { policy = "read" }`

func TestEveryShippedRuleIsNeededAndNamed(t *testing.T) {
	inBothModes(t, consulbed.Options{ACL: true}, func(t *testing.T, b *bed) {
		b.add(t, instance("api", "a"))
		policy := consulbed.Policy(t, string(b.cfg.Mode))
		rules := regexp.MustCompile(`(?m)^(\w+ ".*") \{\n.*\n\}`).FindAllStringSubmatch(policy, -1)
		if len(rules) < 4 {
			t.Fatalf("found only the rules %q", rules)
		}
		for _, rule := range rules {
			if b.cfg.Mode == consul.ModeAgent && strings.Contains(rule[1], "fleet") {
				continue // only a mixed pool needs it: TestRecordsOfCatalogModeAreOrphanedWithItsLastDaemon
			}
			if b.cfg.Mode == consul.ModeAgent && strings.Contains(rule[1], "session") {
				continue // only peers needs it: TestElectionNamesAMissingRuleAndTakesANewToken
			}
			b.cfg.Token = b.token(t, strings.Replace(policy, rule[0], "", 1)).SecretID
			d := adaptertest.Start(t, open(t, b.cfg), adaptertest.GuardAll)
			d.AwaitProblem(t, "add the rule "+rule[1])
			if strings.Contains(rule[1], "overrides") {
				d.Route(t, "api", "a", guard.Warn) // the rest goes on
			}
			d.Stop()
		}
	})
}

func TestAMissingWriteIsNamedAndCanBeGranted(t *testing.T) {
	inBothModes(t, consulbed.Options{ACL: true}, func(t *testing.T, b *bed) {
		b.add(t, instance("api", "a"), instance("web", "w"))
		narrow := readOnly + ` session_prefix "" { policy = "write" } key_prefix "capsync/fleet/" { policy = "write" } service "web" { policy = "write" }`
		token := b.token(t, narrow)
		b.cfg.Token = token.SecretID
		d := b.start(t)
		d.Publish(adaptertest.NextRecord("api", d.Await(t, "api", "a", adaptertest.Owned), guard.Withhold))
		d.Route(t, "web", "w", guard.Withhold)
		const rule = `service "api" { policy = "write" }`
		d.AwaitProblem(t, `the token needs service:write on "api": add the rule `+rule)

		link := token.Policies[0]
		_, _, err := b.Client.ACL().PolicyUpdate(&api.ACLPolicy{ID: link.ID, Name: link.Name, Rules: narrow + " " + rule}, nil)
		must(t, err)
		d.Await(t, "api", "a", adaptertest.Routed(guard.Withhold))
		d.AwaitReady(t)
	})
}

func TestCommandsAreNotFooledByFilteredLists(t *testing.T) {
	inBothModes(t, consulbed.Options{ACL: true}, func(t *testing.T, b *bed) {
		b.add(t, instance("api", "a"))
		r := open(t, b.cfg)
		_, lookup := r.Lookup(t.Context(), "api")
		override := r.SetOverride(t.Context(), guard.Override{Service: "api", Routing: guard.Withhold, Until: time.Now().Add(time.Hour)})
		for _, err := range []error{lookup, override, r.Cleanup(t.Context(), false), r.Cleanup(t.Context(), true)} {
			if err == nil || !strings.Contains(err.Error(), "add the rule") {
				t.Errorf("with no token, got %v", err)
			}
		}
	})
}

func TestADryRunNeedsOnlyReads(t *testing.T) {
	inBothModes(t, consulbed.Options{ACL: true}, func(t *testing.T, b *bed) {
		b.add(t, instance("api", "a"))
		b.cfg.Token, b.cfg.DryRun = b.token(t, readOnly).SecretID, true
		b.start(t).Await(t, "api", "a", adaptertest.Owned)
	})
}

func TestRotationHandsEveryCheckToTheNewToken(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{ACL: true})
	b.add(t, instance("api", "a"))
	old, fresh := b.token(t, consulbed.Policy(t, "agent")), b.token(t, consulbed.Policy(t, "agent"))
	b.cfg.TokenFile = filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(b.cfg.TokenFile, []byte(old.SecretID), 0o600))
	d := b.start(t)
	d.Route(t, "api", "a", guard.Withhold)

	must(t, os.WriteFile(b.cfg.TokenFile, nil, 0o600))
	testbed.Eventually(t, "a half-written file is a problem, but the old token still works", func() error {
		if status := d.LastStatus(); !status.Ready || !strings.Contains(status.Problem, "empty") {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	must(t, os.WriteFile(b.cfg.TokenFile, []byte(fresh.SecretID+"\n"), 0o600))
	testbed.Eventually(t, "the agent holds the check under the new token", func() error { return b.CheckHasToken("capsync:a", fresh.SecretID) })
	d.Await(t, "api", "a", adaptertest.Routed(guard.Withhold))
}

func TestCleanupRemovesChecksOfARevokedToken(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{ACL: true})
	b.add(t, instance("api", "a"))
	old := b.token(t, consulbed.Policy(t, "agent"))
	b.cfg.Token = old.SecretID
	d := b.start(t)
	d.Route(t, "api", "a", guard.Withhold)
	d.Stop()
	_, err := b.Client.ACL().TokenDelete(old.AccessorID, nil)
	must(t, err)

	b.cfg.Token = b.token(t, consulbed.Policy(t, "agent")).SecretID
	must(t, open(t, b.cfg).Cleanup(t.Context(), false))
	if checks, err := b.Checks("api"); err != nil || len(checks) > 0 {
		t.Errorf("the catalog still has %v, %v", checks, err)
	}
}

func TestAVerdictDoesNotOutliveTheRightToSeeItsInstance(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{ACL: true})
	b.add(t, instance("api", "a"))
	b.cfg.Token = b.Token
	first := b.start(t)
	first.Route(t, "api", "a", guard.Withhold)
	first.Stop()

	b.cfg.Token = b.token(t, strings.Replace(consulbed.Policy(t, "agent"), `node_prefix ""`, `node "none"`, 1)).SecretID
	adaptertest.Start(t, open(t, b.cfg), adaptertest.GuardAll).AwaitProblem(t, "node:read")
	b.awaitChecks(t, "api", 0)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	ca, otherCA := testbed.NewCA(t), testbed.NewCA(t)
	serverCert, serverKey := ca.Issue(t, "agent", "agent.test")
	cert, key := ca.Issue(t, "capsync")
	for _, mutual := range []bool{false, true} {
		b := newBed(t, consul.ModeAgent, consulbed.Options{TLS: &consulbed.TLS{CAFile: ca.File, CertFile: serverCert, KeyFile: serverKey, Mutual: mutual}})
		b.add(t, instance("api", "a"))
		b.cfg.Address = b.HTTPSAddr
		good := consul.TLS{CAFile: ca.File, ServerName: "agent.test"}
		refused := map[string]consul.TLS{
			"unknown authority": {CAFile: otherCA.File, ServerName: "agent.test"},
			"not other.test":    {CAFile: ca.File, ServerName: "other.test"},
		}
		if mutual {
			refused[b.HTTPSAddr] = good
			good.CertFile, good.KeyFile = cert, key
		}
		for want, settings := range refused {
			b.cfg.TLS = settings
			if _, err := open(t, b.cfg).Lookup(t.Context(), "api"); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		b.cfg.TLS = good
		d := b.start(t)
		d.Route(t, "api", "a", guard.Withhold)
		d.Await(t, "api", "a", func(in adapters.Instance) bool { return in.Live })
	}
}

func TestATokenForOneServiceIsReadyAndSaysWhatItCannotSee(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{ACL: true})
	b.add(t, instance("api", "a"))
	b.cfg.Token = b.token(t, strings.Replace(consulbed.Policy(t, "agent"), `service_prefix ""`, `service "api"`, 1)).SecretID
	d := b.start(t)
	d.Route(t, "api", "a", guard.Withhold)
	if problem := d.LastStatus().Problem; !strings.Contains(problem, "service:read on every service") {
		t.Errorf("the problem is %q", problem)
	}
}

func TestOneForbiddenCheckCostsTheOthersNoWrites(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{ACL: true})
	b.add(t, instance("api", "a"), instance("web", "w"))
	b.cfg.Token = b.Token
	first := b.start(t)
	first.Route(t, "api", "a", guard.Advertise)
	first.Route(t, "web", "w", guard.Advertise)
	first.Stop()

	b.cfg.Token = b.token(t, readOnly+` service "web" { policy = "write" }`).SecretID
	p := b.behindProxy(t)
	var others atomic.Int32
	p.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte("capsync:w")) {
			others.Add(1)
		}
		return false
	})
	d := adaptertest.Start(t, open(t, b.cfg), adaptertest.GuardAll)
	d.AwaitProblem(t, `service:write on "api"`)
	testbed.Eventually(t, "the forbidden check has been tried several times", func() error {
		if d.Select(adaptertest.GuardAll); p.count("/v1/agent/check/register") < 6 {
			return errors.New("not yet")
		}
		return nil
	})
	if n := others.Load(); n != 1 {
		t.Errorf("the other check was registered %d times", n)
	}
}
