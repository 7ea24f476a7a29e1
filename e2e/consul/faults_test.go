package consul

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestAnAgentThatIsDownAtTheStart(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{Persistent: true})
	p := s.AddPair("api")
	s.Consul.Kill()
	d := capsyncbed.Start(t, s.Config())
	s.awaitNotReady(d, s.Consul.Addr+" is unreachable")
	s.Must(s.Consul.Restart())
	s.awaitRight(p)
	testbed.Eventually(t, "capsync is ready", d.Ready)
}

func TestAgentRestart(t *testing.T) {
	inBothModes(t, consulbed.Options{Persistent: true}, func(s *scene) {
		d, p := s.guarding()
		s.Consul.Kill()
		s.awaitNotReady(d, "is unreachable")
		p.Swap()
		s.Must(s.Consul.Restart())
		s.awaitRecovery(d, p)
	})
}

func TestLossOfTheLeader(t *testing.T) {
	t.Parallel()
	servers := consulbed.StartCluster(t, 3, 0, consulbed.Options{ACL: true})
	leader := -1
	testbed.Eventually(t, "there is a leader", func() error {
		if leader = slices.IndexFunc(servers, (*consulbed.Agent).IsLeader); leader < 0 {
			return fmt.Errorf("none of %d servers leads", len(servers))
		}
		return nil
	})
	// One daemon in each mode, on a server that stays.
	stays := servers[(leader+1)%3]
	agent, catalog := sceneOn(t, rig.Agent, stays), sceneOn(t, rig.Catalog, stays)
	local, external := agent.AddPair("api"), catalog.AddPair("api-saas")
	onAgent, onCatalog := agent.Start(), catalog.Start()
	agent.awaitRight(local)
	catalog.awaitRight(external)
	agent.noteRegistrations()
	catalog.noteRegistrations()

	servers[leader].Kill()
	local.Swap()
	external.Swap()
	agent.awaitRecovery(onAgent, &local)
	catalog.awaitRecovery(onCatalog, &external)
}

func TestSnapshotRestore(t *testing.T) {
	inBothModes(t, consulbed.Options{Persistent: true}, func(s *scene) {
		d, p := s.guarding()
		snapshot, _, err := s.Consul.Client.Snapshot().Save(nil)
		s.Must(err)
		saved, err := io.ReadAll(snapshot)
		s.Must(err)
		s.Must(snapshot.Close())
		p.Swap()
		s.awaitRight(*p)

		// This takes the checks, and every index, back to before the swap.
		s.Must(s.Consul.Client.Snapshot().Restore(nil, bytes.NewReader(saved)))
		s.awaitRecovery(d, p)
	})
}

func TestRevokedToken(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		d, p := s.guarding()
		_, err := s.Consul.Client.ACL().TokenDelete(s.Token.AccessorID, nil)
		s.Must(err)
		p.Swap()
		s.awaitNotReady(d, "revoked")
		s.IssueToken()
		s.awaitRecovery(d, p)
	})
}

func TestReplaceExistingChecks(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{})
	d, p := s.guarding()
	for range 3 {
		for _, in := range []rig.Instance{p.Short, p.Fine} {
			s.Must(s.Consul.Client.Agent().ServiceRegisterOpts(in.Registration(), api.ServiceRegisterOpts{ReplaceExistingChecks: true}))
		}
		s.awaitRight(*p)
	}
	s.awaitRecovery(d, p)
}

func TestRegistrationChurn(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		d, p := s.guarding()
		server := limited.Start(s, limited.Config{})
		passing := func(round, i int) rig.Instance {
			// Ids come back, under other names too.
			return rig.Instance{Server: server, Service: consulbed.Service{Name: []string{"api", "api-b", "api-c"}[(round+i)%3], ID: fmt.Sprint("churn-", i), Addr: server.Addr()}}
		}
		for round := range 9 {
			for i := range 8 {
				s.Register(passing(round, i).Service)
			}
			// Some rounds end before the first check is written, and some in the middle of the writes.
			if round%4 == 0 {
				testbed.Eventually(s, "a new instance is verified", s.verified(passing(round, 0)))
			}
			for i := range 8 {
				s.Deregister(passing(round, i).ID)
			}
		}
		s.awaitRecovery(d, p)
		testbed.Eventually(s, "only the two that stayed are left", func() error {
			checks, _, err := s.Consul.Client.Health().State(api.HealthAny, &api.QueryOptions{Filter: `CheckID matches "^capsync:" and ServiceName != "` + consulbed.Heartbeat + `"`})
			s.Must(err)
			status, err := d.Status()
			if len(checks) != 2 || len(status.Instances) != 2 {
				return fmt.Errorf("there are %d checks, and %d instances in the status", len(checks), len(status.Instances))
			}
			return err
		})
	})
}
