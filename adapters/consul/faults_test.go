package consul_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

// hang leaves a request unanswered until its sender gives up.
func hang(r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // until then, the server doesn't notice that
	<-r.Context().Done()
}

func TestTheFirstWriteIntoABlackHoleEndsReadiness(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(t *testing.T, b *bed) {
		b.add(t, instance("api", "a"))
		p := b.behindProxy(t)
		d := b.start(t)
		d.Route(t, "api", "a", guard.Withhold)
		// Only the writes vanish, so that no other request can be what ends it.
		var writes, readyWrites atomic.Int32
		p.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path != "/v1/txn" && r.URL.Path != "/v1/agent/check/register" && !strings.HasSuffix(r.URL.Path, "capsync:a") {
				return false
			}
			writes.Add(1)
			hang(r)
			if d.LastStatus().Ready {
				readyWrites.Add(1)
			}
			return true
		})
		d.Publish(adaptertest.NextRecord("api", d.Await(t, "api", "a", adaptertest.Owned), guard.Warn))
		d.AwaitProblem(t, "is unreachable")
		if n := readyWrites.Load(); n > 1 {
			t.Errorf("%d of %d requests had to time out first", n, writes.Load())
		}
		p.before.Store(nil)
		d.Await(t, "api", "a", adaptertest.Routed(guard.Warn))
		d.AwaitReady(t)
	})
}

func TestAWatchThatHasGoneStaleIsSwept(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	b.add(t, instance("api", "a"))
	var watching atomic.Bool
	b.behindProxy(t).intercept(func(w http.ResponseWriter, r *http.Request) bool {
		query := r.URL.Query()
		if !strings.HasPrefix(r.URL.Path, "/v1/health/service/") || !query.Has("index") {
			return false
		}
		// As an agent whose stream has stopped: nothing new, when the wait is over.
		wait, _ := time.ParseDuration(query.Get("wait"))
		if wait+wait/16 >= 30*time.Second {
			t.Errorf("a wait of %v can be cut off at 30 s", wait)
		}
		watching.Store(true)
		select {
		case <-r.Context().Done():
		case <-time.After(wait):
		}
		w.Header().Set("X-Consul-Index", query.Get("index"))
		w.Header().Set("X-Consul-LastContact", "0")
		_, _ = io.WriteString(w, "[]")
		return true
	})
	d := b.start(t)
	testbed.Eventually(t, "the pool is watched", func() error {
		if !watching.Load() {
			return errors.New("not yet")
		}
		return nil
	})
	must(t, b.RegisterExternal(instance("api", "elsewhere")))
	d.Await(t, "api", "elsewhere", func(in adapters.Instance) bool { return in.Live })
}

func TestEachOperationNamesItsNamespaceAndPartition(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	b.add(t, instance("api", "a"))
	var keys, checks atomic.Int32
	// Only Consul Enterprise takes them, so they go no further than the proxy.
	b.behindProxy(t).intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		query := r.URL.Query()
		query.Del("ns")
		query.Del("partition")
		r.URL.RawQuery = query.Encode()
		r.Header.Del("X-Consul-Namespace")
		if r.URL.Path != "/v1/txn" {
			return false
		}
		const scope = `,"Namespace":"team","Partition":"eu"`
		body, _ := io.ReadAll(r.Body)
		var ops api.TxnOps
		if err := json.Unmarshal(body, &ops); err != nil || bytes.Count(body, []byte(scope)) != len(ops) {
			t.Errorf("the transaction is %s: %v", body, err)
		}
		keys.Add(int32(bytes.Count(body, []byte(`"KV":`))))
		checks.Add(int32(bytes.Count(body, []byte(`"CheckID":`))))
		body = bytes.ReplaceAll(body, []byte(scope), nil)
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		return false
	})
	b.cfg.Namespace, b.cfg.Partition = "team", "eu"
	b.start(t).Route(t, "api", "a", guard.Withhold)
	if keys.Load() == 0 || checks.Load() == 0 {
		t.Errorf("saw %d operations on keys and %d on checks", keys.Load(), checks.Load())
	}
}

func TestRefusalsOfCurrentConsulAreNamed(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	p := b.behindProxy(t)
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{429, "", "is limiting requests (429): raise"},
		{429, "rate limit exceeded, try again later or against a different server", "is limiting requests (429): raise"},
		{503, "rate limit exceeded for operation that can only be performed by the leader, try again later", "is limiting requests (503): raise"},
		{403, "token does not exist: ACL not found", "unknown or has been revoked"},
		{403, `Permission denied: token with AccessorID '1' lacks permission 'service:read' on "api"`, `add the rule service "api"`},
	} {
		p.refuse("/v1/health/", c.status, c.body)
		if _, err := open(t, b.cfg).Lookup(t.Context(), "api"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%d %q gave %v, want %q", c.status, c.body, err, c.want)
		}
	}
}
