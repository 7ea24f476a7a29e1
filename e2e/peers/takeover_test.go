package peers

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const (
	// measured is probed for free. Its servers have 60,000 tokens an hour.
	measured = `
service "model*" {
  min_headroom_pct = 0
  probe "headers" {
    path          = "/quota"
    interval      = "2s"
    max_quota_pct = 100
  }
}`
	// budgeted is never sent anything.
	budgeted = `
service "job" {
  min_headroom_pct = 0
  endpoint "vendor" { url = "http://127.0.0.1:1/v1" }
  quota "usd" {
    limit  = 2000
    window = "240h"
    scope  = "service"
  }
}`
	budget = 2000
)

func (f *fleet) addModel(node int, service, sharedQuota string) *limited.Server {
	server := limited.Start(f, limited.Config{Tokens: 60_000, Limit: 1_000_000})
	f.register(node, service, service+"-1", server.Addr(), sharedQuota)
	return server
}

// spend has callers wait for a dollar at a time through some daemons, and report it, until so much is granted in all.
func (f *fleet) spend(granted *atomic.Int64, upTo int64, through []*daemon, mayFail *daemon) (wait func()) {
	var callers sync.WaitGroup
	for i := range 2 * len(through) {
		d := through[i%len(through)]
		callers.Go(func() {
			for granted.Load() < upTo {
				ask := request("job", "usd", 1, "90s")
				ask.Reserve = "5s"
				answer, err := d.Route(f.Context(), ask)
				if err != nil || len(answer.Grants) != 1 {
					if d != mayFail && f.Context().Err() == nil {
						f.Errorf("a waiting caller of %s got %s, %v", d.addr, answer.Raw, err)
					}
					return
				}
				granted.Add(1)
				_, _ = d.Report(f.Context(), client.Report{Reservation: answer.Reservation, Status: http.StatusOK}) // it counts as spent either way
			}
		})
	}
	f.Cleanup(callers.Wait)
	return callers.Wait
}

// drain takes all that is left of the budget.
func (f *fleet) drain(d *daemon) (usd float64) {
	f.Helper()
	usd = 1
	f.grant(d, "job", "usd", usd) // so a takeover is over
	all := request("job", "usd", budget, "")
	all.Split = true
	testbed.Eventually(f, "the rest of the budget is granted", func() error {
		answer, err := d.Route(f.Context(), all)
		if err == nil && len(answer.Grants) == 0 {
			return &client.NoRoomError{Service: "job", Placement: answer.Placement}
		} else if err == nil {
			usd += answer.Grants[0].Amount["usd"]
		}
		return err
	})
	return usd
}

func TestTheGranterIsLostUnderLoad(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*daemon) }{
		"killed":  {begin: func(d *daemon) { d.Kill() }},
		"frozen":  {func(d *daemon) { d.Signal(syscall.SIGSTOP) }, func(d *daemon) { d.Signal(syscall.SIGCONT) }},
		"cut off": {func(d *daemon) { d.relay.SetCut(true) }, func(d *daemon) { d.relay.SetCut(false) }},
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, measured+budgeted, func(f *fleet) {
				f.addModel(0, "model", "")
				old, others := f.start()
				held := f.grant(others[0], "model", "tokens", 50_000)
				second := make(chan client.RouteAnswer, 1)
				go func() {
					answer, _ := others[0].Route(f.Context(), request("model", "tokens", 50_000, "3m"))
					second <- answer
				}()
				f.await(old, "the second caller waits", waiting(1))

				// One that is only cut off from the registry still has to serve its callers.
				mayFail, through := old, f.daemons
				if name == "cut off" {
					mayFail = nil
				}
				var granted atomic.Int64
				spent := f.spend(&granted, budget/4, through, mayFail)
				f.await(old, "the load is on", func(client.Status) bool { return granted.Load() > budget/20 })
				fault.begin(old)
				began := time.Now()
				f.wantNoRoom(others[0], "model", "tokens", 50_000)
				next := f.granterOf(others...)
				f.Logf("taken over after %.1f s", time.Since(began).Seconds())
				if name == "cut off" {
					f.grant(old, "job", "usd", 1)
					granted.Add(1)
				}
				if fault.end != nil {
					fault.end(old)
					f.wantNoRoom(old, "model", "tokens", 50_000)
				}
				spent()

				if len(second) > 0 {
					f.Fatalf("the second caller did not wait out the takeover: it got %q", (<-second).Raw)
				}
				f.await(next, "the second caller waits again", waiting(1))
				small := request("model", "tokens", 5_000, "60s")
				small.Priority = 1
				if answer, err := next.Route(f.Context(), small); err != nil || len(answer.Grants) != 1 || len(second) > 0 {
					f.Fatalf("want room for 5,000 tokens, and none for a second 50,000: got %s, %v, and %d answers", answer.Raw, err, len(second))
				}
				f.Must(next.Release(f.Context(), held.Reservation))
				if answer := <-second; len(answer.Grants) != 1 {
					f.Errorf("once the first 50,000 were given back, the second caller got %s", answer.Raw)
				}
				if all := float64(granted.Load()) + f.drain(others[0]); all > budget || all < 0.94*budget {
					f.Errorf("%v of a budget of %v were granted", all, budget)
				}
			})
		})
	}
}

func TestAnOrderlyStopHandsOverAndForfeitsNothing(t *testing.T) {
	inEachMode(t, budgeted, func(f *fleet) {
		old, others := f.start()
		f.ownerOf("vendor", capsyncbed.Known, old)
		f.report(others[0], client.Report{Reservation: f.grant(old, "job", "usd", 700).Reservation, Status: http.StatusOK})
		open := f.grant(others[0], "job", "usd", 300)
		if code := old.Stop(syscall.SIGTERM); code != 0 {
			f.Fatalf("the granter exited with %d", code)
		}
		next := f.granterOf(others...)
		if owner := f.ownerOf("vendor", capsyncbed.Known, others...); owner != next {
			f.Errorf("%s shows the endpoint, and %s grants", owner.addr, next.addr)
		}
		for _, d := range others {
			f.await(d, "owners names the granter", func(s client.Status) bool { return s.Registries[1].Owners["job"] == next.addr })
		}
		// Only what it used beyond its grant is left to count.
		late := client.Report{Reservation: open.Reservation, Status: http.StatusOK, Used: guard.Amounts{"usd": 400}}
		f.report(others[0], late)
		f.ownerOf("vendor", capsyncbed.HeadroomIs(45), next)
		f.report(others[0], late)
		if left := f.drain(others[0]); left != 900 {
			f.Errorf("%v are left of the budget, want 900", left)
		}
	})
}

func TestAStopAnswersItsOwnWaitersAndPassesOnTheRest(t *testing.T) {
	f := newFleet(t, rig.Catalog, measured)
	f.addModel(0, "model", "")
	old, others := f.start()
	held := f.grant(old, "model", "tokens", 50_000)
	answers := map[*daemon]chan client.RouteAnswer{}
	for _, d := range f.daemons {
		answered := make(chan client.RouteAnswer, 1)
		answers[d] = answered
		go func() {
			answer, _ := d.Route(f.Context(), request("model", "tokens", 50_000, "2m"))
			answered <- answer
		}()
	}
	f.await(old, "all wait", waiting(3))
	for _, d := range []*daemon{others[0], old} {
		d.Stop(syscall.SIGTERM)
		if answer := <-answers[d]; answer.Directive.Action != guard.ActionDefer {
			f.Errorf("the caller of %s got %q, want defer", d.addr, answer.Raw)
		}
	}
	last := f.granterOf(others[1])
	f.await(last, "its own caller still waits", waiting(1))
	f.Must(last.Release(f.Context(), held.Reservation))
	if answer := <-answers[last]; len(answer.Grants) != 1 {
		f.Errorf("the last caller got %q, want a grant", answer.Raw)
	}
}

func fullBucket(address string) client.Report {
	return client.Report{Address: address, Status: http.StatusOK, Headers: map[string]string{
		"x-ratelimit-limit-tokens": "60000", "x-ratelimit-remaining-tokens": "60000", "x-ratelimit-reset-tokens": "1h",
	}}
}

// No figure shows a task that has yet to be sent, so only the stored state can tell the successor of it.
func TestASuccessorGetsTheLastGrantersOpenTasksAndDelayedReports(t *testing.T) {
	f := newFleet(t, rig.Etcd, `service "chat" {
  min_headroom_pct = 0
  endpoint "vendor" { url = "http://127.0.0.1:1/v1" }
}`)
	old, others := f.start()
	full := fullBucket("127.0.0.1:1")
	f.report(others[0], full)
	task := request("chat", "tokens", 50_000, "60s")
	task.Need["requests"] = 50
	held := testbed.Must(others[1].Route(f.Context(), task))
	old.Kill()
	f.wantIgnored(others[0], client.Report{Address: "127.0.0.1:1", Status: http.StatusOK}, "delayed")
	next := f.granterOf(others...)
	f.await(next, "the delayed report has come", func(s client.Status) bool { return len(s.Services) == 1 && s.Services[0].Requests == 1 })
	f.report(others[0], full)
	f.wantNoRoom(others[1], "chat", "tokens", 11_000)
	f.Must(others[1].Release(f.Context(), held.Reservation))
	f.report(others[0], full)
	f.grant(others[0], "chat", "tokens", 50_000)
}

// notOwnedBy adds models until one is owned by another daemon.
func (f *fleet) notOwnedBy(granter *daemon) (service string) {
	for i := 0; ; i++ {
		service = fmt.Sprint("model-", i)
		if f.addModel(i%2, service, ""); f.ownerOf(service+"-1", capsyncbed.HeadroomIs(100), f.daemons...) != granter {
			return service
		}
	}
}

// waitForGrant gives a function that fails the test unless a caller, who starts to wait now, is granted.
func (f *fleet) waitForGrant(d *daemon, service string) (granted func()) {
	failure := make(chan error, 1)
	go func() {
		answer, err := d.Route(f.Context(), request(service, "tokens", 50_000, "2m"))
		if err == nil && len(answer.Grants) == 0 {
			err = fmt.Errorf("a caller that waited for %s got %s", service, answer.Raw)
		}
		failure <- err
	}()
	return func() { f.Helper(); f.Must(<-failure) }
}

// The granter must read such a service from the registry, and can't.
func TestCallersOfAnothersServiceOutlastAGranterThatIsCutOff(t *testing.T) {
	f := newFleet(t, rig.Etcd, measured)
	old, _ := f.start()
	service := f.notOwnedBy(old)
	old.relay.SetCut(true)
	granted := f.waitForGrant(old, service)
	f.wantNoRoom(old, service, "tokens", 70_000)
	granted()
}

// With no probe, a granter that forgot its figures would make a trial grant of what is taken.
func TestCallersKeepWaitingWhenTheirServiceChangesOwner(t *testing.T) {
	f := newFleet(t, rig.Etcd, `service "chat*" {
  min_headroom_pct = 0
  probe "none" {}
}`)
	granter := f.prepare()
	f.launch(granter, granter.peersBlock())
	var held []string
	var waits []func()
	for i := range 16 {
		service, address := fmt.Sprint("chat-", i), testbed.Addr(1+i)
		f.register(0, service, service+"-1", address, "")
		f.ownerOf(service+"-1", capsyncbed.Known, granter)
		f.report(granter, fullBucket(address))
		held = append(held, f.grant(granter, service, "tokens", 50_000).Reservation)
		waits = append(waits, f.waitForGrant(granter, service))
	}
	f.await(granter, "all wait", waiting(len(waits)))
	_, others := f.start()
	f.await(others[0], "it owns a service", func(s client.Status) bool { return len(s.Instances) > 0 })
	f.await(granter, "all still wait", waiting(len(waits)))
	for i, granted := range waits {
		f.Must(others[1].Release(f.Context(), held[i]))
		f.report(others[1], fullBucket(testbed.Addr(1+i)))
		granted()
	}
}

// The owner of the instance is one of them, and the others borrow its readings.
func TestWithoutTheRegistryEveryPeerGrantsFromItsProbesButNoBudget(t *testing.T) {
	inEachMode(t, measured+budgeted, func(f *fleet) {
		f.addModel(0, "model", "")
		f.start()
		for _, d := range f.daemons {
			f.grant(d, "model", "tokens", 100)
		}
		<-time.After(time.Second) // what a peer was asked for, it reads in the background
		for _, d := range f.daemons {
			d.relay.SetCut(true)
		}
		for _, d := range f.daemons {
			f.await(d, "it grants alone", func(s client.Status) bool { return strings.Contains(s.Peers.Problem, "grants alone") })
			if answer := f.grant(d, "model", "tokens", 100); !answer.Grants[0].Unverified {
				f.Errorf("a grant from a share is not marked unverified: %s", answer.Raw)
			}
			f.wantNoRoom(d, "job", "usd", 1)
		}
	})
}
