package peers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const (
	reported = `
service "api*" {
  min_headroom_pct = 0
  probe "none" {}
}`
	counted = `
service "metered*" {
  min_headroom_pct = 0
  probe "none" {}
  quota "requests" {
    limit  = 100
    window = "240h"
    scope  = "service"
  }
}`
)

func (f *fleet) wantStatus(err error, status int, text string) {
	f.Helper()
	if failure, ok := errors.AsType[*client.Failure](err); !ok || failure.StatusCode != status || !strings.Contains(failure.Message, text) {
		f.Errorf("got %v, want status %d and %q", err, status, text)
	}
}

func TestRoomIsGrantedOnceThroughAnyDaemon(t *testing.T) {
	inEachMode(t, measured, func(f *fleet) {
		f.addModel(0, "model-a", "key")
		f.addModel(1, "model-b", "key")
		_, others := f.start()
		for i, d := range f.daemons {
			held := f.grant(d, "model-a", "tokens", 50_000)
			for _, other := range f.daemons {
				f.wantNoRoom(other, "model-a", "tokens", 50_000)
				f.wantNoRoom(other, "model-b", "tokens", 50_000)
			}
			next := f.daemons[(i+1)%len(f.daemons)]
			f.Must(next.Release(f.Context(), held.Reservation))
			f.wantStatus(next.Release(f.Context(), held.Reservation), http.StatusNotFound, "unknown reservation")
		}

		_, err := others[0].Route(f.Context(), request("nothing", "tokens", 1, ""))
		f.wantStatus(err, http.StatusNotFound, "peers need the same service blocks")
		_, err = others[0].Route(f.Context(), request("model-a", "tokens", 1, "soon"))
		f.wantStatus(err, http.StatusBadRequest, `wait "soon"`)
	})
}

// More callers wait than the API has places for. The higher priority goes first, and a hang-up holds nothing.
func TestACrowdWaitsThroughAPeer(t *testing.T) {
	f := newFleet(t, rig.Etcd, measured)
	f.addModel(0, "model", "")
	granter, others := f.start()
	const crowd = 600
	held := f.grant(granter, "model", "tokens", 50_000)
	ctx, hangUp := context.WithCancel(f.Context())
	defer hangUp()
	var callers sync.WaitGroup
	for i := range crowd {
		callers.Go(func() { _, _ = others[0].Route(ctx, request("model", "tokens", 50_000, "5m")) })
		if i%10 == 9 {
			f.await(granter, "they wait", waiting(i+1))
		}
	}
	urgent := request("model", "tokens", 50_000, "60s")
	urgent.Priority = 50
	served := make(chan client.RouteAnswer)
	go func() {
		answer, _ := others[len(others)-1].Route(f.Context(), urgent)
		served <- answer
	}()
	f.await(granter, "the urgent caller waits", waiting(crowd+1))
	f.Must(others[0].Release(f.Context(), held.Reservation))
	if answer := <-served; len(answer.Grants) != 1 {
		f.Errorf("the urgent caller got %s", answer.Raw)
	}
	hangUp()
	callers.Wait()
	f.await(granter, "none waits", waiting(0))
}

func TestReportsReachTheGranterAndTheOwner(t *testing.T) {
	inEachMode(t, reported+measured, func(f *fleet) {
		const pools = 6
		address := func(i int) string { return fmt.Sprint("127.0.0.1:", i+1) } // nothing is sent there
		for i := range pools {
			f.register(i%2, fmt.Sprint("api-", i), fmt.Sprint("id-", i), address(i), "")
		}
		probed := f.addModel(0, "model", "")
		f.start()
		for i := range pools {
			service, id, left := fmt.Sprint("api-", i), fmt.Sprint("id-", i), 1000
			owner := f.ownerOf(id, capsyncbed.Known, f.daemons...)
			for j, d := range f.daemons {
				left -= 100
				f.report(d, capsyncbed.Figures(address(i), left, time.Hour))
				f.wantNoRoom(d, service, "requests", float64(left+1))
				f.ownerOf(id, capsyncbed.HeadroomIs(float64(left)/10), owner)

				left -= 100
				byReservation := capsyncbed.Figures("", left, time.Hour)
				byReservation.Reservation = f.grant(d, service, "requests", 100).Reservation
				f.report(f.daemons[(j+1)%len(f.daemons)], byReservation)
				f.wantIgnored(d, byReservation, "unknown_reservation")
				f.ownerOf(id, capsyncbed.HeadroomIs(float64(left)/10), owner)

				left -= 100
				conn := testbed.Must(net.Dial("udp", d.syslog))
				testbed.Must(fmt.Fprintf(conn, `<134>Jan  2 15:04:05 host proxy: {"address":%q,"status":200,"headers":`+
					`{"x-ratelimit-limit":"1000","x-ratelimit-remaining":"%d","x-ratelimit-reset":"3600"}}`, address(i), left))
				f.Must(conn.Close())
				f.ownerOf(id, capsyncbed.HeadroomIs(float64(left)/10), owner)
			}
			f.await(owner, "each report is counted once", func(client.Status) bool {
				s, err := owner.Status(f.Context(), client.Query{Service: service})
				return err == nil && len(s.Services) == 1 && s.Services[0].Requests == uint64(3*len(f.daemons))
			})
		}
		f.ownerOf("model-1", capsyncbed.Known, f.daemons...)
		for _, d := range f.daemons {
			f.wantIgnored(d, capsyncbed.Figures("127.0.0.1:99", 1, time.Hour), "unknown_instance")
			f.wantIgnored(d, capsyncbed.Figures(probed.Addr(), 1, time.Hour), "reports_off")
		}
	})
}

func TestOwnersFollowTheGrantersBudget(t *testing.T) {
	inEachMode(t, counted, func(f *fleet) {
		f.register(0, "metered", "a", "127.0.0.1:1", "")
		f.register(1, "metered", "b", "127.0.0.1:2", "")
		f.start()
		owner := f.ownerOf("a", capsyncbed.Known, f.daemons...)
		f.ownerOf("b", capsyncbed.Known, f.daemons...)
		// The budget shows in a verdict only while reports come.
		feed := func(through *daemon, addr string, requests float64) {
			f.report(through, client.Report{Address: addr, Status: http.StatusOK, Used: map[string]float64{"requests": requests}})
		}
		feed(f.daemons[0], "127.0.0.1:1", 25)
		feed(f.daemons[1], "127.0.0.1:2", 35)
		f.ownerOf("a", capsyncbed.HeadroomIs(40), f.daemons...)
		f.ownerOf("b", capsyncbed.HeadroomIs(40), f.daemons...)

		owner.Stop(syscall.SIGUSR2)
		rest := without(f.daemons, owner)
		if f.Kind == rig.Agent {
			f.launch(owner, owner.peersBlock())
			rest = f.daemons
		}
		f.granterOf(rest...)
		f.ownerOf("a", capsyncbed.Known, rest...)
		feed(rest[0], "127.0.0.1:1", 10)
		f.ownerOf("a", capsyncbed.HeadroomIs(30), rest...)
		f.wantNoRoom(rest[0], "metered", "requests", 31)
		f.grant(rest[0], "metered", "requests", 30)
	})
}

// The owner's probes are the only ones, whichever daemon grants.
func TestTheGranterBorrowsTheOwnersReadings(t *testing.T) {
	inEachMode(t, `service "model*" {
  probe "headers" {
    path     = "/probe"
    method   = "POST"
    interval = "1h"
  }
}`, func(f *fleet) {
		granter, _ := f.start()
		for i, borrowed := 0, false; !borrowed; i++ {
			service := fmt.Sprint("model-", i)
			server := limited.Start(f, limited.Config{Limit: 1_000_000})
			f.register(i%2, service, service, server.Addr(), "")
			borrowed = f.ownerOf(service, func(in client.Instance) bool { return in.HeadroomPct != nil }, f.daemons...) != granter
			for _, d := range f.daemons {
				f.Must(d.Release(f.Context(), f.grant(d, service, "requests", 1).Reservation))
			}
			if probes := server.Counts().Probes; probes != 1 {
				f.Errorf("%s was probed %d times within its interval", service, probes)
			}
		}
	})
}

func TestAFrozenOwnerCostsAWaiterOnlyTime(t *testing.T) {
	f := newFleet(t, rig.Agent, measured)
	granter, others := f.start()
	f.addModel(slices.Index(f.daemons, others[0]), "model", "")
	f.ownerOf("model-1", capsyncbed.HeadroomIs(100), others[0])
	others[0].Signal(syscall.SIGSTOP)
	f.grant(granter, "model", "tokens", 50_000)
}

func TestNoWriteAtRestAndFewUnderLoad(t *testing.T) {
	f := newFleet(t, rig.Etcd, measured)
	f.addModel(0, "model", "")
	_, others := f.start()
	f.ownerOf("model-1", capsyncbed.HeadroomIs(100), f.daemons...)
	const grants = 300
	before, began := f.Etcd.Revision(f), time.Now()
	for range grants {
		ask := request("model", "tokens", 100, "60s")
		ask.Reserve = "30s"
		f.Must(others[0].Release(f.Context(), testbed.Must(others[0].Route(f.Context(), ask)).Reservation))
	}
	if writes, most := f.Etcd.Revision(f)-before, 5+int64(time.Since(began)/(4*time.Second)); writes > most {
		t.Errorf("%d grants took %d writes, want at most %d", grants, writes, most)
	}
	before = f.Etcd.Revision(f)
	testbed.Throughout(f, 15*time.Second, "at rest", func() error {
		if writes := f.Etcd.Revision(f) - before; writes > 0 {
			return fmt.Errorf("there were %d writes", writes)
		}
		return nil
	})
}

// Clients report each call, also where the service takes no reports.
func TestAReportThatIsNotTakenStillEndsItsReservation(t *testing.T) {
	f := newFleet(t, rig.Etcd, measured)
	f.addModel(0, "model", "")
	f.start()
	for _, d := range f.daemons {
		f.wantIgnored(d, client.Report{Reservation: f.grant(d, "model", "tokens", 50_000).Reservation, Status: http.StatusOK}, "reports_off")
	}
}
