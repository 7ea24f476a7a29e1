package dns

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func weighing(service string) string {
	return rig.Service(service, "weights = true", rig.FreeProbe("500ms"))
}

// pair is two idle instances, of which the first has three times the quota.
func pair(t *testing.T) (large, small *limited.Server) {
	return limited.Start(t, limited.Config{Limit: 30_000, Host: "127.0.1.1"}), limited.Start(t, limited.Config{Limit: 10_000, Host: "127.0.1.2"})
}

// favours waits until a name's SRV and A answers give the large instance about three quarters.
func favours(t *testing.T, server, name string, large *limited.Server) {
	t.Helper()
	testbed.Eventually(t, "SRV has the weights", func() error {
		reply, err := plain.ask(server, name, dns.TypeSRV)
		if err != nil {
			return err
		}
		var own, all float64
		for _, rr := range reply.Answer {
			srv := rr.(*dns.SRV)
			if all += float64(srv.Weight); int(srv.Port) == large.Port {
				own = float64(srv.Weight)
			}
		}
		if len(reply.Answer) != 2 || own < 0.68*all || own > 0.82*all {
			return fmt.Errorf("the answer is %v", reply.Answer)
		}
		return nil
	})
	testbed.Eventually(t, "A is drawn by them", comesFirst(server, name, dns.TypeA, large.Host, 0.75))
}

func TestWeightsReachTheOwnersFrontAndAnotherNodes(t *testing.T) {
	t.Parallel()
	agents := consulbed.StartCluster(t, 1, 1, consulbed.Options{})
	large, small := pair(t)
	testbed.Check(t, agents[0].Register(consulbed.Service{Name: "api", ID: "large", Addr: large.Addr()}, consulbed.Service{Name: "api", ID: "small", Addr: small.Addr()}))
	for _, f := range []front{startFront(t, agents[0], "", weighing("api")), startFront(t, agents[1], "", "")} {
		favours(t, f.dns, "api.service.consul", large)
	}
}

func TestRegisteredWeightsAreOnlyEverLowered(t *testing.T) {
	t.Parallel()
	agent := consulbed.Start(t, consulbed.Options{})
	var servers []*limited.Server
	for i, weight := range []int{100, 100, 1} {
		servers = append(servers, limited.Start(t, limited.Config{Limit: 30_000, Host: fmt.Sprint("127.0.1.", i+1)}))
		testbed.Check(t, agent.Register(consulbed.Service{Name: "api", ID: fmt.Sprint(i), Addr: servers[i].Addr(), Weight: weight}))
	}
	f := startFront(t, agent, "", weighing("api"))
	port := func(i int) uint16 { return uint16(servers[i].Port) }
	const hundredth = 3 * 256
	testbed.Eventually(t, "the canary has its share", srvWeights(f.dns, "api.service.consul", map[uint16]uint16{port(0): full, port(1): full, port(2): hundredth}))
	testbed.Eventually(t, "A is drawn by them", comesFirst(f.dns, "api.service.consul", dns.TypeA, servers[2].Host, 0.005))

	// Its own check gives the canary its Weights.Warning.
	drained := consulbed.Service{Name: "api", ID: "2", Addr: servers[2].Addr()}.Registration()
	drained.Weights.Warning, drained.Check.Status = 0, api.HealthWarning
	testbed.Check(t, agent.Client.Agent().ServiceRegister(drained))
	testbed.Check(t, agent.Client.Agent().UpdateTTL(drained.Check.CheckID, "", api.HealthWarning))
	testbed.Eventually(t, "a 0 stays 0", srvWeights(f.dns, "api.service.consul", map[uint16]uint16{port(0): full, port(1): full, port(2): 0}))

	servers[0].SetHeadroom(30)
	testbed.Eventually(t, "one that is ahead of pace is lowered", func() error {
		weights, err := (&consulbed.Agent{DNSAddr: f.dns}).SRVWeights("api")
		if own := weights[servers[0].Port]; err == nil && (own == 0 || own > full/2 || weights[servers[1].Port] != full) {
			err = fmt.Errorf("the weights are %v", weights)
		}
		return err
	})
}

func TestASkyDNSCanaryKeepsItsWeight(t *testing.T) {
	t.Parallel()
	etcd, addr := etcdbed.Start(t, etcdbed.Options{}), testbed.FreeAddr()
	canary, other := pair(t)
	etcd.Put(t, "/skydns/test/api/canary", fmt.Sprintf(`{"host":%q,"port":%d,"weight":20}`, canary.Host, canary.Port))
	etcd.Put(t, "/skydns/test/api/other", fmt.Sprintf(`{"host":%q,"port":%d}`, other.Host, other.Port))
	capsyncbed.StartReady(t, onSkyDNS(t, etcd, "", addr, etcd.StartCoreDNS(t, "/live").Addr, "test")+weighing("api.test"))
	testbed.Eventually(t, "it has a fifth of CoreDNS's default", srvWeights(addr, "api.test", map[uint16]uint16{uint16(canary.Port): fifth, uint16(other.Port): full}))
}

// onSkyDNS is the config of a front for a domain, whose keys are in a folder of /skydns/.
func onSkyDNS(t *testing.T, etcd *etcdbed.Cluster, folder, listen, coreDNS, domain string) string {
	r := rig.OnEtcd(t, etcd)
	r.Settings = fmt.Sprintf("catalog \"skydns\" {\nsource = \"/skydns/%s\"\nadvertise = \"/live/%[1]s\"\n}", folder)
	return r.Block() + rig.DNSBlock(listen, coreDNS, fmt.Sprintf("domains = [%q]", domain))
}

func TestCoreDNSOnTheEtcdMirror(t *testing.T) {
	t.Parallel()
	for source, service := range map[string]string{"": "api.example.test", "test/example/": "api"} {
		t.Run(service, func(t *testing.T) {
			t.Parallel()
			etcd := etcdbed.Start(t, etcdbed.Options{})
			large, small := pair(t)
			for id, s := range map[string]*limited.Server{"large": large, "small": small} {
				etcd.Put(t, "/skydns/test/example/api/"+id, fmt.Sprintf(`{"host":%q,"port":%d}`, s.Host, s.Port))
			}
			coreDNS := etcd.StartCoreDNS(t, "/live")
			// One daemon owns the service, and the other has its weights from the records.
			addrs := []string{testbed.FreeAddr(), testbed.FreeAddr()}
			for _, addr := range addrs {
				capsyncbed.StartReady(t, onSkyDNS(t, etcd, source, addr, coreDNS.Addr, "example.test")+weighing(service))
			}
			for _, addr := range addrs {
				favours(t, addr, "Api.Example.Test", large)
			}
		})
	}
}

func TestATakenPortStopsADaemonButNotADryRun(t *testing.T) {
	t.Parallel()
	agent := consulbed.Start(t, consulbed.Options{})
	f := startFront(t, agent, "", "")
	_, config, _ := strings.Cut(testbed.ReadFile(f.Config), "\n")
	if log := capsyncbed.StartReady(t, config, "--dry-run").Output(); !strings.Contains(log, "this dry run answers no DNS queries") {
		t.Errorf("the dry run's log is\n%s", log)
	}
	second := capsyncbed.Start(t, config)
	if code := second.Wait(testbed.Patience); code != 1 || !strings.Contains(second.Output(), f.dns+": bind: address already in use") {
		t.Errorf("a second daemon ended with %d:\n%s", code, second.Output())
	}

	// An idle TCP client doesn't hold up a stop.
	idle := testbed.Must(net.Dial("tcp", f.dns))
	defer idle.Close()
	if code := f.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("the first daemon ended with %d", code)
	}
}
