package worlds

import (
	"math"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestWorldsAreVariedAndBounded(t *testing.T) {
	t.Parallel()
	var lines strings.Builder
	for _, seed := range Seeds(1, 2000) {
		w := Draw(seed)
		lines.WriteString(w.String() + "\n")
		if !(w.calls() <= 2*maxCalls) || w.length < shortest || w.length > longest || w.String() != Draw(seed).String() {
			t.Errorf("%.0f calls in %v", w.calls(), w)
		}
	}
	for _, word := range []string{
		": fixed", ": sliding", ": bucket", "burst 1", "burst 5", "slots that refuse", "slots that queue",
		"per 1s", "per 10s", "per 1m0s", "per 1h0m0s", "per 24h0m0s", " 2 requests", "tokens",
		"by probe", "by report", "declared", "figures none", "hidden limit", "limiter named", "bare 503",
		"calls of 20ms", "calls of 2m5", " 20% ", " 130% ", "poisson", "bursts", "batch job",
		"(w100)", "(w1)", "(standby)", "broken", "(silent)", "budget", "restart", "(crash)",
		"lag 0s", "lag 15s", "passing only", "any address", "SRV weights", "weights on", "ask first",
	} {
		if !strings.Contains(lines.String(), word) {
			t.Errorf("no world has %q", word)
		}
	}
}

func TestEachLimiterServesItsLimit(t *testing.T) {
	t.Parallel()
	// 100 calls a second for 10 s, each of 1 s, meet a limit of 10.
	for kind, want := range map[limiterKind]float64{fixed: 110, sliding: 100, bucket: 109, nginx: 102, refusingSlots: 100, queueingSlots: 120} {
		w := &World{limiter: kind, window: time.Second, burst: 2, cost: 1, pool: []member{{limit: 10, firstReset: time.Second / 2}}}
		s, served := w.newServer(0), 0.0
		for now := time.Duration(0); now < 10*time.Second; now += 10 * time.Millisecond {
			if s.serve(1, now, time.Second, 2*time.Second).status == http.StatusOK {
				served++
			}
		}
		if math.Abs(served-want) > 1 {
			t.Errorf("%s served %v, want %v", kind, served, want)
		}
	}
}

func TestFiguresAreRoundedAsServersSendThem(t *testing.T) {
	t.Parallel()
	for reset, want := range map[resetKind]float64{wholeSeconds: 5, untilFull: 4.5} {
		w := &World{limiter: bucket, window: 10 * time.Second, cost: 1, figures: byReport, reset: reset, pool: []member{{limit: 10, used: 0.4}}}
		q := w.newServer(0).serve(1, time.Second/2, time.Minute, time.Hour).reading.Quotas[0]
		if q.Remaining != 5 || *q.ResetS != want || q.WindowS != nil {
			t.Errorf("%s: 5.5 tokens show as %v, with a reset of %v", reset, q.Remaining, *q.ResetS)
		}
	}
}
