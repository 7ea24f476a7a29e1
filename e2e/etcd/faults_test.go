package etcd_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestEtcdRestart(t *testing.T) {
	onBothServers(t, etcdbed.Options{}, func(s *scene) {
		s.keepsSource()
		d := s.startWithholding()
		s.Etcd.Members[0].Stop()
		d.AwaitNotReady(s, s.Addresses[0])
		s.Must(s.Etcd.Members[0].Start())
		s.stillGuards(d)
	})
}

func TestABlackHoleFailsReadinessWhetherOrNotAWriteIsPending(t *testing.T) {
	t.Parallel()
	for name, headroom := range map[string]float64{"at rest": 2, "with a write pending": 100} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, etcdbed.Options{})
			path := testbed.StartRelay(t, s.Addresses[0])
			s.Addresses = []string{path.Addr}
			d := s.startWithholding()
			s.awaitJudged(d)
			// A session that has lasted is given a second try, which makes this the slowest case.
			testbed.Throughout(s, 3*quiet, "capsync is ready", d.Ready)
			path.SetCut(true)
			began := time.Now()
			s.Servers["a"].SetHeadroom(headroom)
			d.AwaitNotReady(s, path.Addr)
			t.Logf("/readyz failed after %v", time.Since(began))
			path.SetDown(false) // what was held back is lost
			path.SetCut(false)
			s.stillGuards(d)
		})
	}
}

func TestCompactionUnderAWatch(t *testing.T) {
	onBothServers(t, etcdbed.Options{}, func(s *scene) {
		path := testbed.StartRelay(s, s.Addresses[0])
		s.Addresses = []string{path.Addr}
		d := s.startWithholding()
		deleteAndCompact := func(key string, revisionsBefore int) {
			path.SetDown(true)
			for range revisionsBefore {
				s.Etcd.Put(s, "/elsewhere", "")
			}
			s.Etcd.Delete(s, key)
			testbed.Must(s.Etcd.Client.Compact(s.Context(), s.Etcd.Revision(s), clientv3.WithCompactPhysical()))
			path.SetDown(false)
		}
		// With no revision between, etcd 3.4 resumes the watch and says nothing of the delete.
		for _, between := range []int{3, 0} {
			// The warning shows that the watch has reached the latest revision.
			marker := fmt.Sprint(rig.Source, "web/broken-", between)
			s.Etcd.Put(s, marker, "")
			d.AwaitOutput(s, marker)
			deleteAndCompact(rig.Source+"api/c", between)
			s.AwaitServing("api", "b")
			s.register("c")
			s.awaitVerdict("c", guard.CapacityVerified, guard.Advertise)
		}
		s.stillGuards(d)
	})
}

func TestLostQuorum(t *testing.T) {
	onBothServers(t, etcdbed.Options{Members: 3}, func(s *scene) {
		s.keepsSource()
		d := s.startWithholding()
		s.Etcd.Members[1].Stop()
		s.Etcd.Members[2].Stop()
		d.AwaitNotReady(s, s.Addresses[0])
		s.Must(s.Etcd.Members[1].Start())
		s.stillGuards(d)
	})
}

func TestLeaseLoss(t *testing.T) {
	onBothServers(t, etcdbed.Options{}, func(s *scene) {
		s.keepsSource()
		d := s.startWithholding()
		noBlip := s.watchStaysOut("a")
		testbed.Must(s.Etcd.Client.Revoke(s.Context(), clientv3.LeaseID(s.Etcd.List(s, records).Kvs[0].Lease)))
		s.awaitJudged(d)
		s.awaitVerdict("b", guard.CapacityVerified, guard.Advertise)
		noBlip()
		s.stillGuards(d)
	})
}

func TestExpiredAuthToken(t *testing.T) {
	const password, tokenTTL = "correct horse", 3 * time.Second
	// Unlike a simple token, a JWT expires even while it is in use.
	cert, key := testbed.NewCA(t).Issue(t, "tokens")
	options := etcdbed.Options{AuthToken: fmt.Sprintf("jwt,pub-key=%s,priv-key=%s,sign-method=ES256,ttl=%v", cert, key, tokenTTL)}
	onBothServers(t, options, func(s *scene) {
		s.Etcd.AddCapsyncUser(s, password, rig.Source, rig.Mirror)
		s.Etcd.EnableAuth(s)
		secret := filepath.Join(s.TempDir(), "password")
		s.Must(os.WriteFile(secret, []byte(password+"\n"), 0o600))
		s.Settings += fmt.Sprintf("\nusername = \"capsync\"\npassword = file(%q)", secret)
		s.keepsSource()
		d := s.startWithholding()
		testbed.Throughout(s, 2*tokenTTL, "the daemon lives while its token expires", func() error {
			_, err := d.Get("/healthz")
			return err
		})
		s.stillGuards(d)
		if strings.Contains(d.Output(), password) {
			s.Error("the log holds the password")
		}
	})
}

func TestEverySourceKeyVanishesAndReturns(t *testing.T) {
	onBothServers(t, etcdbed.Options{}, func(s *scene) {
		d := s.startWithholding()
		s.Etcd.Delete(s, rig.Source, clientv3.WithPrefix())
		testbed.Eventually(s, "the mirror and the records are gone", func() error {
			return errors.Join(s.mirrors()(), s.Etcd.Holds(s, records)())
		})
		for id := range s.Servers {
			s.register(id)
		}
		s.keepsSource()
		s.awaitJudged(d)
		s.AwaitServing("api", "b", "c")
		s.stillGuards(d)
	})
}
