package probing

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

const unbudgeted = `probe "headers" {` + brisk + `max_quota_pct = 100
  }`

// awaitProbes lets time pass as the daemon counts it: until a server has had n more probes.
func awaitProbes(t *testing.T, s *limited.Server, n int) {
	t.Helper()
	want := s.Counts().Probes + n
	testbed.Eventually(t, "more probes arrive", func() error {
		if got := s.Counts().Probes; got < want {
			return fmt.Errorf("%d of %d", got, want)
		}
		return nil
	})
}

func TestInstancesThatShareAQuotaShareAProbe(t *testing.T) {
	t.Parallel()
	shared, alone := limited.Start(t, limited.Config{Limit: 1e6}), limited.Start(t, limited.Config{Limit: 1e6})
	instances := []consulbed.Service{instance("alone", alone.Addr())}
	for i := range 8 {
		instances = append(instances, instance("shared-"+strconv.Itoa(i), shared.Addr(), "capsync-quota", "account"))
	}
	r := start(t, unbudgeted, instances...)
	for _, in := range instances {
		r.Daemon.AwaitVerdict(t, in.ID, guard.CapacityVerified)
	}
	sharedBefore, aloneBefore := shared.Counts().Probes, alone.Counts().Probes
	awaitProbes(t, alone, 10)
	if eight, one := shared.Counts().Probes-sharedBefore, alone.Counts().Probes-aloneBefore; eight > 2*one {
		t.Errorf("eight instances on one quota had %d probes while a lone one had %d", eight, one)
	}
	shared.SetHeadroom(2)
	for _, in := range instances[1:] {
		r.Daemon.AwaitVerdict(t, in.ID, guard.InsufficientHeadroom)
	}
}

func TestTheBudgetStretchesTheInterval(t *testing.T) {
	t.Parallel()
	scarce := limited.Start(t, limited.Config{Limit: 1000, Window: time.Hour})
	ample := limited.Start(t, limited.Config{Limit: 1e6, Window: time.Hour})
	r := start(t, `probe "headers" {`+brisk+`}`, instance("scarce", scarce.Addr()), instance("ample", ample.Addr()))
	// 5% of 1,000 an hour is one probe in 72 s.
	r.Await("scarce", "is probed about every 72 s", func(in client.Instance) bool {
		return in.IntervalStretched && in.ProbeIntervalS > 60 && in.ProbeIntervalS < 100
	})
	before := scarce.Counts().Probes
	awaitProbes(t, ample, 10)
	if n := scarce.Counts().Probes - before; n > 1 {
		t.Errorf("%d more probes of the scarce quota", n)
	}
	// Ten configured intervals on, the evidence is still fresh.
	if in := testbed.Must(r.Daemon.Instance("scarce")); in.Verdict != guard.CapacityVerified {
		t.Errorf("verdict %s", in.Verdict)
	}
	if in := r.Daemon.AwaitVerdict(t, "ample", guard.CapacityVerified); in.IntervalStretched {
		t.Errorf("the ample quota's interval is stretched to %v s", in.ProbeIntervalS)
	}
	capsync(t, []string{"status", "--config", r.Daemon.Config}, 0, "stretched", "max_quota_pct")
}

func TestAnExhaustedInstanceRestsUntilItsReset(t *testing.T) {
	t.Parallel()
	const rest = 3 * time.Second
	var probes atomic.Int32
	arrivals := make(chan time.Time, 2)
	addr := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		n := probes.Add(1)
		if n <= 2 {
			arrivals <- time.Now()
		}
		if n == 1 {
			w.Header().Set("Retry-After", rest.String())
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		w.Header().Set("RateLimit", "limit=100, remaining=100")
	})
	r := start(t, unbudgeted, instance("api-1", addr))
	r.Daemon.AwaitVerdict(t, "api-1", guard.CapacityVerified)
	if first, second := <-arrivals, <-arrivals; second.Sub(first) < rest {
		t.Errorf("probed again after %v, want %v or more", second.Sub(first), rest)
	}
}

func TestNobodyGetsCredentialsByRegistering(t *testing.T) {
	t.Parallel()
	var stolen atomic.Int32
	decoy := serve(t, func(http.ResponseWriter, *http.Request) { stolen.Add(1) })
	trusted := serve(t, func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Api-Key")
		switch {
		case key != secret || r.URL.Path == "/denied":
			http.Error(w, "bad key "+key, http.StatusUnauthorized)
		case r.URL.Path == "/moved":
			http.Redirect(w, r, "http://"+decoy+"/?key="+key, http.StatusFound)
		case r.URL.Path == "/garbled":
			w.Header()["Content-Length"] = []string{"0", key}
		default:
			w.Header().Set("RateLimit", `"`+key+`";q=100;r=80`)
		}
	})
	_, decoyPort, _ := strings.Cut(decoy, ":")
	steered := []consulbed.Service{
		instance("port", trusted, "capsync-port", decoyPort),
		instance("url", trusted, "capsync-path", "http://"+decoy+"/?key="+secret[:9]),
		instance("slashes", trusted, "capsync-path", "//"+decoy+"/"),
		instance("userinfo", trusted, "capsync-path", "@"+decoy+"/"),
		instance("crlf", trusted, "capsync-path", "/ HTTP/1.1\r\nHost: "+decoy+"\r\n\r\n"),
	}
	r := start(t, fmt.Sprintf(`probe "headers" {%s
    path          = "/?token=%s"
    headers       = { api-key = file(%q) }
    allowed_hosts = [%q]
    max_quota_pct = 100
  }`, brisk, secret, testbed.TempFile(t, "file", secret+"\r\n"), trusted), append([]consulbed.Service{
		instance("stranger", decoy),
		instance("moved", trusted, "capsync-path", "/moved"),
		instance("denied", trusted, "capsync-path", "/denied"),
		instance("garbled", trusted, "capsync-path", "/garbled"),
	}, steered...)...)

	var shown strings.Builder
	for id, reason := range map[string]guard.Reason{"stranger": "host_not_allowed", "moved": "redirect", "denied": "error_status", "garbled": "bad_response"} {
		r.unknown(id, reason)
		shown.WriteString(r.checkOutput(id, string(guard.LivenessOnly)))
	}
	for _, in := range steered {
		r.Daemon.AwaitVerdict(t, in.ID, guard.CapacityVerified)
		shown.WriteString(r.checkOutput(in.ID, "PROCEED"))
	}
	for _, path := range []string{"/v1/status", "/metrics", "/"} {
		shown.Write(testbed.Must(r.Daemon.Get(path)))
	}
	capsync(t, []string{"probe", "--config", r.Daemon.Config, "--service", "api", "--id", "url"}, 0, "CAPACITY_VERIFIED", "capsync-path is ignored")
	capsync(t, []string{"probe", "--config", r.Daemon.Config, "--service", "api", decoy}, 1, "host_not_allowed")
	r.Daemon.Kill()
	if all := strings.ToLower(shown.String() + r.Daemon.Output()); strings.Contains(all, secret[:9]) {
		t.Errorf("the secret is shown in:\n%s", all)
	}
	if n := strings.Count(r.Daemon.Output(), " is ignored"); n != len(steered) || stolen.Load() != 0 {
		t.Errorf("%d warnings for %d bad values, and the decoy had %d requests", n, len(steered), stolen.Load())
	}
}
