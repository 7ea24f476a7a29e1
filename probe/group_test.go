package probe

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/capsync/capsync/internal/testbed"
)

// occupy takes every turn of a group, and gives one of the holders.
func occupy(t *testing.T, g *Group) *parsing {
	var w *parsing
	for range max(1, runtime.GOMAXPROCS(0)/2) {
		w = &parsing{line: g.newLine(), ctx: t.Context()}
		if err := w.proceed(turnBytes + 1); err != nil {
			t.Fatal(err)
		}
	}
	return w
}

func TestAProberWithManyLargeBodiesStarvesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Group
		holder := occupy(t, &g)
		var order []string // only the holder of the one free turn adds to it
		var all sync.WaitGroup
		parse := func(name string, l *line, turns int) {
			all.Go(func() {
				w := &parsing{line: l, ctx: t.Context()}
				for range turns {
					testbed.Must(0, w.proceed(turnBytes+1))
					order = append(order, name)
				}
				w.pause()
			})
			synctest.Wait()
		}
		busy := g.newLine()
		for range 1000 {
			parse("busy", busy, 3)
		}
		parse("other", g.newLine(), 1)
		holder.pause()
		if all.Wait(); slices.Index(order, "other") > runtime.GOMAXPROCS(0) {
			t.Errorf("the other body waited for %d turns", slices.Index(order, "other"))
		}
	})
}

func TestProbersOfAGroupShareItsTurns(t *testing.T) {
	var g Group
	holder := occupy(t, &g)
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("RateLimit", "limit=10, remaining=5")
		fmt.Fprint(w, map[string]string{"/json": `{"left":5}`, "/prometheus": "left 5\n"}[r.URL.Path])
		if r.URL.RawQuery == "large" {
			fmt.Fprint(w, strings.Repeat("\n", turnBytes))
		}
	})
	endpoint := func(cfg Config) *Endpoint {
		cfg.Timeout = testbed.Patience
		p := testbed.Must(g.New(cfg))
		t.Cleanup(p.Close)
		e, _ := p.Endpoint(s.target)
		return e
	}
	expect(t, endpoint(Config{}), halfLeft) // headers need no turn
	var waiting []*Endpoint
	for _, kind := range []string{KindJSON, KindPrometheus} {
		cfg := Config{Kind: kind, Path: "/" + kind, Quotas: []QuotaSpec{{Name: "requests", Limit: "10", Remaining: "left"}}}
		expect(t, endpoint(cfg), halfLeft) // nor does a small body
		cfg.Path += "?large"
		e := endpoint(cfg)
		testbed.Eventually(t, kind+" with no turn is put off", func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			if got := summary(e.Probe(ctx)); got != "parsing_put_off" {
				return errors.New(got)
			}
			return nil
		})
		waiting = append(waiting, e)
	}
	holder.pause()
	for _, e := range waiting {
		expect(t, e, halfLeft)
	}
}

func TestABodyHoldsNoTurnWhileItArrives(t *testing.T) {
	var g Group
	occupy(t, &g).pause() // one turn is free
	begun, release := make(chan struct{}), make(chan struct{})
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "left 5", strings.Repeat("\n", 2*turnBytes))
		if r.URL.Path == "/drip" {
			w.(http.Flusher).Flush()
			close(begun)
			<-release
		}
	})
	p := testbed.Must(g.New(Config{Kind: KindPrometheus, Timeout: testbed.Patience, Quotas: []QuotaSpec{{Name: "requests", Limit: "10", Remaining: "left"}}}))
	defer p.Close()
	quick, _ := p.Endpoint(s.target)
	s.target.Meta = map[string]string{metaPath: "/drip"}
	slow, _ := p.Endpoint(s.target)
	var dripping sync.WaitGroup
	dripping.Go(func() { expect(t, slow, halfLeft) })
	<-begun
	for range 20 {
		expect(t, quick, halfLeft)
	}
	close(release)
	dripping.Wait()
}

func TestALargeBodyGivesBackItsTurn(t *testing.T) {
	for kind, body := range map[string]string{
		KindPrometheus: strings.Repeat("other 1\n", 1<<20) + "left 5\n",
		KindJSON:       `{"left":[5` + strings.Repeat(",9", maxSeries-1) + "]}",
	} {
		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		fmt.Fprint(zipper, body)
		zipper.Close()
		s := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(zipped.Bytes())
		})
		e := endpointOf(t, Config{Kind: kind, Quotas: []QuotaSpec{{Name: "requests", Limit: "10", Remaining: "left", Aggregate: "min"}}}, s.target)
		if expect(t, e, halfLeft); !e.prober.line.shared.TryAcquire(int64(max(1, runtime.GOMAXPROCS(0)/2))) {
			t.Errorf("%s: a turn is still held", kind)
		}
	}
}
