//go:build upgrade

package compat

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// released is where `make test-upgrade` puts the release's binary and its Consul policy.
const released = "../../bin/release/"

// mixed is a registry for daemons of two releases. On Consul they all have a token with the release's policy.
type mixed struct {
	*rig.Rig
	pairs []rig.Pair
}

func onMixed(t *testing.T, test func(*mixed)) {
	t.Parallel()
	t.Run("consul", func(t *testing.T) {
		t.Parallel()
		r := rig.OnConsul(t, rig.Catalog, consulbed.Start(t, consulbed.Options{ACL: true}))
		token := testbed.Must(r.Consul.NewToken(testbed.ReadFile(released + "catalog.hcl")))
		testbed.WriteFile(t, r.TokenFile, token.SecretID, 0o600)
		test(&mixed{Rig: r})
	})
	t.Run("etcd", func(t *testing.T) {
		t.Parallel()
		test(&mixed{Rig: rig.New(t, rig.Etcd)})
	})
}

func (m *mixed) startReleased(config string) *capsyncbed.Daemon {
	m.Helper()
	d := &capsyncbed.Daemon{Addr: testbed.FreeAddr(), Config: filepath.Join(m.TempDir(), "capsync.hcl")}
	m.Must(d.WriteConfig(config))
	d.Process = testbed.Run(m, exec.Command(released+"capsync", "run", "--config", d.Config))
	testbed.Eventually(m, "the release is ready", d.Ready)
	return d
}

// awaitShared waits until the daemons know each other, each service has one of them, and each follows a change.
func (m *mixed) awaitShared(daemons ...*capsyncbed.Daemon) {
	m.Helper()
	testbed.Eventually(m, "each instance has one owner", func() error {
		var ids []string
		for _, d := range daemons {
			status, err := d.Status()
			if err != nil {
				return err
			}
			if r := status.Registries[0]; !r.Ready || len(r.Members) != len(daemons) {
				return fmt.Errorf("a status is %+v", r)
			}
			for _, in := range status.Instances {
				ids = append(ids, in.ResourceID)
			}
		}
		slices.Sort(ids)
		if len(ids) != 2*len(m.pairs) || len(slices.Compact(slices.Clone(ids))) != len(ids) {
			return fmt.Errorf("they probe %q", ids)
		}
		return nil
	})
	for i := range m.pairs {
		m.pairs[i].Swap()
	}
	for _, p := range m.pairs {
		testbed.Eventually(m, p.Fine.Name+" is guarded", m.Guarded(p))
	}
}

func TestAnUpgradeAndARollbackLeaveNoServiceUnguarded(t *testing.T) {
	onMixed(t, func(m *mixed) {
		m.Services = rig.Service("*", `hold = "200ms"`, rig.FreeProbe("1s"))
		for i := range 10 {
			m.pairs = append(m.pairs, m.AddPair(fmt.Sprint("api-", i)), m.AddPair(fmt.Sprint("Web-", i)))
		}
		old := m.startReleased(m.Config())
		m.awaitShared(old)
		today := m.Start()
		m.awaitShared(old, today)

		blockless := capsyncbed.StartReady(m, strings.Replace(m.Config(), `"*"`, `"other"`, 1))
		m.awaitShared(old, today, blockless)
		blockless.Stop(syscall.SIGTERM)

		old.Stop(syscall.SIGTERM)
		m.awaitShared(today)
		old = m.startReleased(m.Config())
		m.awaitShared(old, today)
		today.Stop(syscall.SIGTERM)
		m.awaitShared(old)
	})
}

func TestAnUpgradeAndARollbackKeepOneGranterAndItsCounts(t *testing.T) {
	onMixed(t, func(m *mixed) {
		t := m.TB.(*testing.T)
		config := func() string {
			return m.Block() + inDataDir(t).config + "peers {\nadvertise = \"$LISTEN\"\n}\n" + spender
		}
		// spendThrough has $20 of the $100 granted and reported, and checks what is left.
		left := 100
		var today *capsyncbed.Daemon
		spendThrough := func(d, granter *capsyncbed.Daemon) {
			t.Helper()
			testbed.Eventually(t, "the granter is "+granter.Addr, func() error {
				status, err := d.Status()
				if err == nil && status.Peers.Granter != granter.Addr {
					err = fmt.Errorf("the peers are %+v", status.Peers)
				}
				return err
			})
			session := ""
			if d == today {
				session = `"session": "chat", "first_turn": true, "avoid": ["none"], `
			}
			grant := post(t, d, "/v1/route", `{`+session+`"service": "llm", "need": {"usd": 20}, "priority": 100, "wait": "50s"}`)
			if grant.Get("knows").Exists() && granter != today {
				t.Errorf("the release grants, and the answer is %s", grant.Raw)
			}
			reservation := fmt.Sprintf(`{"reservation": %q, "status": 200`, grant.Get("reservation").Str)
			if d == today {
				post(t, d, "/v1/reports", reservation+`, "open": true}`)
			}
			if answer := post(t, d, "/v1/reports", reservation+`}`); answer.Get("accepted").Int() != 1 {
				t.Errorf("the call's last report got %s", answer.Raw)
			}
			left -= 20
			if takers(t, d, fmt.Sprint(`"usd": `, left-1)) == "[]" || takers(t, d, fmt.Sprint(`"usd": `, left+1)) != "[]" {
				t.Fatalf("what is left is not $%d", left)
			}
		}
		old := m.startReleased(config())
		awaitGrants(t, old)
		today = capsyncbed.StartReady(t, config())
		spendThrough(today, old)
		old.Stop(syscall.SIGTERM)
		spendThrough(today, today)
		old = m.startReleased(config())
		spendThrough(old, today)
		today.Stop(syscall.SIGTERM)
		spendThrough(old, old)
	})
}
