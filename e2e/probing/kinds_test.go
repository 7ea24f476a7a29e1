package probing

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/time/rate"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/receipt"
)

// bucket is a real limiter of 100 requests that does not refill.
func bucket() *rate.Limiter { return rate.NewLimiter(1e-9, 100) }

func spend(l *rate.Limiter, n int) {
	for range n {
		l.Allow()
	}
}

func TestJSONProbe(t *testing.T) {
	t.Parallel()
	reporting := func(l *rate.Limiter) string {
		return serve(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"resources":{"core":{"limit":%d,"remaining":%d}}}`, l.Burst(), int(l.Tokens()))
		})
	}
	limiter := bucket()
	busy, idle := reporting(limiter), reporting(bucket())
	r := start(t, `probe "json" {`+brisk+`
    quota "core" {
      limit     = "resources.core.limit"
      remaining = "resources.core.remaining"
    }
  }`, instance("busy", busy), instance("idle", idle))
	r.Daemon.AwaitVerdict(t, "busy", guard.CapacityVerified)
	spend(limiter, 98)
	r.Await("busy", "has 2% headroom", capsyncbed.HeadroomIs(2))
	r.AwaitServing("api", "idle")
}

func TestPrometheusProbe(t *testing.T) {
	t.Parallel()
	exporter := func() (*prometheus.GaugeVec, string) {
		usage := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "vllm:kv_cache_usage_perc"}, []string{"engine"})
		usage.WithLabelValues("0").Set(0.25)
		registry := prometheus.NewRegistry()
		registry.MustRegister(usage)
		return usage, serve(t, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP)
	}
	usage, busy := exporter()
	_, idle := exporter()
	r := start(t, `probe "prometheus" {`+brisk+`
    quota "kv_cache" {
      limit     = 1
      used      = "vllm:kv_cache_usage_perc"
      aggregate = "max"
    }
  }`, instance("busy", busy), instance("idle", idle))
	if in := r.Daemon.AwaitVerdict(t, "busy", guard.CapacityVerified); *in.HeadroomPct != 75 {
		t.Errorf("headroom %v, want 75", *in.HeadroomPct)
	}
	usage.WithLabelValues("1").Set(0.97)
	r.AwaitServing("api", "idle")
	usage.Reset()
	r.unknown("busy", "figure_missing")
	r.AwaitServing("api", "busy", "idle")
}

func keygen(t *testing.T, jwks string, flags ...string) (keyFile string) {
	t.Helper()
	keyFile = filepath.Join(t.TempDir(), "key.json")
	capsync(t, append([]string{"receipt", "keygen", "--key", keyFile, "--jwks", jwks}, flags...), 0)
	return keyFile
}

func receiptProbe(jwks string) string {
	return fmt.Sprintf("probe \"receipt\" {%s jwks_file = %q\n}", brisk, jwks)
}

func TestReceiptProbeWithKeyRotation(t *testing.T) {
	t.Parallel()
	jwks, limiter := filepath.Join(t.TempDir(), "keys.json"), bucket()
	var key atomic.Pointer[receipt.Key]
	key.Store(testbed.Must(receipt.LoadKey(keygen(t, jwks))))
	spend(limiter, 40)
	addr := serve(t, func(w http.ResponseWriter, r *http.Request) {
		receipt.Handler{Key: key.Load(), Subject: "api-1", Tier: guard.TierFree, Quotas: func() []guard.Quota {
			return []guard.Quota{{Name: "requests", Limit: float64(limiter.Burst()), Remaining: limiter.Tokens()}}
		}}.ServeHTTP(w, r)
	})
	r := start(t, receiptProbe(jwks), instance("api-1", addr, "capsync-tier", "premium"), instance("impostor", addr))
	in := r.Daemon.AwaitVerdict(t, "api-1", guard.CapacityVerified)
	if in.Tier != guard.TierFree {
		t.Errorf("tier %q, want the receipt's", in.Tier)
	}
	r.unknown("impostor", "receipt_wrong_instance")

	verify := func(content string) []string {
		return []string{"receipt", "verify", "--jwks", jwks, testbed.TempFile(t, "file", content)}
	}
	record := string(testbed.Must(json.Marshal(in)))
	capsync(t, verify(record), 0, "api-1 had 60.0% headroom")
	capsync(t, verify(r.checkOutput("api-1", "rate_limit_headroom_receipt")), 0, "api-1 had 60.0% headroom")
	capsync(t, verify(strings.Replace(record, `"headroom_pct":6`, `"headroom_pct":9`, 1)), 1, "record_differs")
	capsync(t, verify(strings.Replace(record, `"resource_id":"api-1"`, `"resource_id":"api-2"`, 1)), 1, "receipt_wrong_instance")
	capsync(t, verify(strings.Replace(record, `"observed_at":"2`, `"observed_at":"3`, 1)), 1, "receipt_expired")

	nextJWKS := filepath.Join(t.TempDir(), "keys.json")
	key.Store(testbed.Must(receipt.LoadKey(keygen(t, nextJWKS, "--alg", "ES256"))))
	r.unknown("api-1", "receipt_unknown_key")
	testbed.Check(t, os.Rename(nextJWKS, jwks))
	r.Daemon.AwaitVerdict(t, "api-1", guard.CapacityVerified)
}

func TestReceiptsSignedByTheManualsNodeServer(t *testing.T) {
	t.Parallel()
	script, jwks := "../../examples/receipt-server/headroom.mjs", filepath.Join(t.TempDir(), "keys.json")
	signer := func(algorithm string) string {
		port := testbed.Must(testbed.FreePorts(1))[0]
		node := exec.Command(testbed.Must(testbed.Tool("node")), script, keygen(t, jwks, "--alg", algorithm), algorithm, strconv.Itoa(port))
		node.Env = append(os.Environ(), "HOST=127.0.0.1")
		testbed.Run(t, node)
		return testbed.Addr(port)
	}
	r := start(t, receiptProbe(jwks), instance(receipt.EdDSA, signer(receipt.EdDSA)), instance(receipt.ES256, signer(receipt.ES256)))
	for _, id := range []string{receipt.EdDSA, receipt.ES256} {
		if in := r.Daemon.AwaitVerdict(t, id, guard.CapacityVerified); *in.HeadroomPct != 64 || in.Receipt == "" {
			t.Errorf("%s: %+v", id, in)
		}
	}
}
