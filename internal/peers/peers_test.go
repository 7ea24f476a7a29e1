package peers

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/internal/testbed"
)

var everyService = []string{"listed", "registered", "paid"}

func TestAQuotaIsGrantedOnceWhicheverPeerIsAskedOrGrants(t *testing.T) {
	for _, service := range everyService {
		t.Run(service, func(t *testing.T) {
			inFleet(t, 3, func(f *fleet) {
				for _, granter := range f.peers {
					f.elect(granter)
					for _, p := range f.peers {
						if granted, _ := p.spend(service, 10); granted != 10 {
							f.t.Fatalf("%s granted %d of 10", p.self, granted)
						}
					}
				}
				// Each of the two takeovers may forfeit 5%.
				f.peers[0].wantLeft(service, 1, 10)
			})
		})
	}
}

func TestBetweenTwoGrantersCallersWaitOrDeferAndReportsAreKept(t *testing.T) {
	inFleet(t, 2, func(f *fleet) {
		old, next := f.peers[0], f.peers[1]
		f.elect(old)
		open := next.request("paid", "")
		f.depose()
		if answer := next.request("listed", ""); answer.Directive.Action != guard.ActionDefer {
			f.t.Errorf("a caller that can't wait got %+v", answer)
		}
		if outcome := next.done(open, 60); outcome != report.Delayed {
			f.t.Errorf("the report is %s", outcome)
		}
		answered := make(chan client.RouteAnswer, 1)
		go func() { answered <- old.request("paid", "10m") }()
		if time.Sleep(time.Minute); len(answered) > 0 {
			f.t.Fatalf("with no granter, a caller that waits got %+v", <-answered)
		}
		f.elect(next)
		if answer := <-answered; len(answer.Grants) != 1 {
			f.t.Errorf("the caller that waited got %+v", answer)
		}
		old.wantLeft("paid", 34, 39)
	})
}

func TestAReportThatIsSentAgainCountsOnce(t *testing.T) {
	inFleet(t, 2, func(f *fleet) {
		f.elect(f.peers[0])
		f.mu.Lock()
		f.loseAnswers = 1
		f.mu.Unlock()
		ungranted := report.Report{Service: "paid", Key: guard.Key{ID: "a"}, Status: 200, Used: guard.Amounts{"requests": 30}}
		f.peers[1].Pass(ungranted, time.Now(), func(report.Outcome) {})
		time.Sleep(time.Minute)
		f.peers[1].wantLeft("paid", 70, 70)
	})
}

func TestWithoutTheRegistryEachPeerGrantsItsShareOfARate(t *testing.T) {
	for _, service := range []string{"listed", "registered"} {
		t.Run(service, func(t *testing.T) {
			inFleet(t, 3, func(f *fleet) {
				f.elect(f.peers[0])
				for _, p := range f.peers {
					p.spend(service, 10)
				}
				time.Sleep(2 * followEvery)
				f.loseRegistry()
				for _, p := range f.peers {
					// A budget that has to wait holds up nothing else.
					p.wantLeft("paid", 0, 0)
					if granted, unverified := p.wantLeft(service, 70/3-1, 70/3+1); unverified != granted {
						f.t.Errorf("%d of %d grants are marked unverified", unverified, granted)
					}
				}
				f.elect(f.peers[1])
				if f.peers[0].wantLeft(service, 0, 1); f.peers[0].Alone() {
					f.t.Error("it has a granter, and still grants alone")
				}
			})
		})
	}
}

func TestWithoutTheRegistryEachPeerGrantsItsShareOfTheSlots(t *testing.T) {
	inFleet(t, 2, func(f *fleet) {
		f.elect(f.peers[0])
		f.loseRegistry()
		call := client.RouteRequest{Service: "listed", Task: guard.Task{Need: guard.Amounts{"requests": 1, "concurrency": 1}}}
		for _, p := range f.peers {
			tenSlots := http.Header{"X-Concurrency-Limit-Limit": {"10"}, "X-Concurrency-Limit-Remaining": {"10"}}
			p.Pass(report.Report{Reservation: p.request("listed", "").Reservation, Status: http.StatusOK, Header: tenSlots}, time.Now(), func(report.Outcome) {})
			open := 0
			for open <= 10 && len(testbed.Must(p.Route(f.t.Context(), call)).Grants) == 1 {
				open++
			}
			if open != 5 {
				f.t.Errorf("one of two peers granted %d of 10 slots", open)
			}
		}
	})
}

func TestNoBudgetIsGrantedAlone(t *testing.T) {
	for name, before := range map[string]func(*fleet){
		"by the last granter":          func(f *fleet) { f.elect(f.peers[0]) },
		"by one that knows of no peer": func(*fleet) {},
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, 1, func(f *fleet) {
				p := f.peers[0]
				before(f)
				f.loseRegistry()
				if _, unverified := p.spend("listed", 1); unverified != 1 {
					f.t.Error("it gives no unverified grant of a rate")
				}
				testbed.WantText(f.t, testbed.Must(p.Status(f.t.Context(), client.Query{})).Peers.Problem, "grants alone", "the registry is down")
				if answer := p.request("paid", ""); answer.Directive.Action != guard.ActionDefer || !*answer.Budget {
					f.t.Errorf("a caller that can't wait got %+v", answer)
				}
				answered := make(chan client.RouteAnswer, 1)
				go func() { answered <- p.request("paid", "10m") }()
				if time.Sleep(5 * time.Minute); len(answered) > 0 {
					f.t.Fatalf("a caller that waits got %+v", <-answered)
				}
				f.elect(p)
				if answer := <-answered; len(answer.Grants) != 1 {
					f.t.Errorf("after the outage it got %+v", answer)
				}
			})
		})
	}
}

func TestAPeerThatLosesOnlyTheRegistryKeepsItsGranter(t *testing.T) {
	inFleet(t, 2, func(f *fleet) {
		f.elect(f.peers[0])
		cutOff := f.peers[1]
		cutOff.tell(adapters.Roster{Problem: "the registry is down"})
		if time.Sleep(time.Minute); cutOff.Alone() {
			f.t.Error("it grants alone")
		}
		cutOff.wantLeft("paid", 100, 100)
	})
}

func TestNothingIsSentToAGranterOutsideAllowedHosts(t *testing.T) {
	inFleet(t, 1, func(f *fleet) {
		f.announce(f.roster("granter.invalid:9585"))
		p := f.peers[0]
		if err := p.Ready(); err == nil {
			f.t.Error("it is ready")
		} else {
			testbed.WantText(f.t, err.Error(), "granter.invalid:9585", "allowed_hosts")
		}
		if synctest.Wait(); len(f.called) > 0 {
			f.t.Errorf("it called %v", f.called)
		}
	})
}
