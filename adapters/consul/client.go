package consul

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/time/rate"

	"github.com/capsync/capsync/internal/pause"
)

const (
	// callTimeout outlasts the 7 s for which an agent holds a call while there is no leader.
	callTimeout = 15 * time.Second
	// blockFor is how long a blocking query waits for a change. With the sixteenth
	// that Consul adds, it stays under 30 s, where some agents and proxies cut a request off.
	blockFor = 25 * time.Second
	// Once its burst is spent, a watch asks again at most so often.
	watchPace, watchBurst = 200 * time.Millisecond, 20
)

// client is Consul's own client, with a token that can change and deadlines on every call.
type client struct {
	*api.Client
	transport *transport
	http      *http.Client
	endpoint  endpoint
	// scope holds the datacenter, namespace and partition, as query parameters.
	scope url.Values

	mu       sync.Mutex
	epoch    context.Context
	endEpoch context.CancelFunc
	// recovered is closed, and replaced, when a watch that was failing works again.
	recovered chan struct{}
}

func newClient(cfg Config) (*client, error) {
	e, err := cfg.endpoint()
	if err != nil {
		return nil, err
	}
	t, err := newTransport(cfg, e)
	if err != nil {
		return nil, err
	}
	c := &client{transport: t, endpoint: e, scope: url.Values{}, recovered: make(chan struct{}), http: &http.Client{
		Transport: t,
		// A redirect must not take the token to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	for key, value := range map[string]string{
		"dc":        cfg.Datacenter,
		"ns":        cmp.Or(cfg.Namespace, os.Getenv(api.HTTPNamespaceEnvName)),
		"partition": cmp.Or(cfg.Partition, os.Getenv(api.HTTPPartitionEnvName)),
	} {
		if value != "" {
			c.scope.Set(key, value)
		}
	}
	c.epoch, c.endEpoch = context.WithCancel(context.Background())
	c.Client, err = api.NewClient(&api.Config{
		Address: e.url.String(), HttpClient: c.http,
		Datacenter: cfg.Datacenter, Namespace: cfg.Namespace, Partition: cfg.Partition,
		Token: "replaced by the transport", // without one, NewClient reads token files itself
	})
	return c, err
}

// currentEpoch ends when the token or its permissions change. Consul filters
// lists by them, so an answer can then differ although its index has not moved.
func (c *client) currentEpoch() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch
}

func (c *client) nextEpoch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endEpoch()
	c.epoch, c.endEpoch = context.WithCancel(context.Background())
}

// call makes one request of Consul's client, with a deadline.
func (c *client) call(ctx context.Context, request func(*api.QueryOptions) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return request(new(api.QueryOptions).WithContext(ctx))
}

// write is call for the methods that take WriteOptions.
func (c *client) write(ctx context.Context, request func(*api.WriteOptions) error) error {
	return c.call(ctx, func(q *api.QueryOptions) error { return request(new(api.WriteOptions).WithContext(q.Context())) })
}

// query is one blocking query. It gives the index of its answer.
type query func(*api.QueryOptions) (*api.QueryMeta, error)

// watch repeats a blocking query until ctx ends or done, told how each went, returns true.
func (c *client) watch(ctx context.Context, ask query, done func(error) bool) {
	c.watchClosely(ctx, ask, done, func() bool { return false })
}

// watchClosely is watch with no pause after a change while hurry returns true.
func (c *client) watchClosely(ctx context.Context, ask query, done func(error) bool, hurry func() bool) {
	var index uint64
	var failing, changed bool
	var backoff pause.Backoff
	pace := rate.NewLimiter(rate.Every(watchPace), watchBurst)
	epoch := c.currentEpoch()
	for ctx.Err() == nil && (changed && hurry() || pace.Wait(ctx) == nil) {
		if epoch.Err() != nil {
			epoch, index = c.currentEpoch(), 0
		}
		queryCtx, cancel := context.WithTimeout(ctx, blockFor+callTimeout)
		unlink := context.AfterFunc(epoch, cancel)
		began, q := time.Now(), (&api.QueryOptions{WaitIndex: index, WaitTime: blockFor}).WithContext(queryCtx)
		meta, err := ask(q)
		unlink()
		cancel()
		changed = err == nil && index != 0 && meta.LastIndex > index
		switch {
		case ctx.Err() != nil || epoch.Err() != nil:
		case done(err):
			return
		case err != nil:
			index, failing = 0, true
			c.pause(ctx, backoff.Next())
		default:
			if failing {
				failing = false
				c.wakeAll()
			}
			backoff.Reset()
			if meta.LastIndex == q.WaitIndex && index != 0 && time.Since(began) < blockFor {
				// A restore ends a query early with the old answer, and takes the index
				// back: blocking on the old one would miss that.
				index = 0
			} else {
				index = max(meta.LastIndex, 1) // 0 would not block
			}
		}
	}
}

// pause waits before a retry, but not once Consul is seen to be back. All loops
// then resume together: pools must not be decided on without their overrides.
func (c *client) pause(ctx context.Context, d time.Duration) {
	c.mu.Lock()
	recovered, epoch := c.recovered, c.epoch
	c.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-recovered:
	case <-epoch.Done():
	case <-time.After(d):
	}
}

func (c *client) wakeAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.recovered)
	c.recovered = make(chan struct{})
}

// request is a call that Consul's client can't make as needed: it holds a whole
// answer in memory twice, and sends fields of a check that old agents refuse.
type request struct {
	method, path string
	params       url.Values
	body         []byte
	// read is given the answer if its status is 200, or 409 as for a failed transaction.
	read func(*json.Decoder) error
}

// do makes the request, and gives the index of its answer.
func (c *client) do(ctx context.Context, r request) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	u := c.endpoint.url
	u.Path += r.path
	u.RawQuery = c.scope.Encode() + "&" + r.params.Encode()
	req, err := http.NewRequestWithContext(ctx, r.method, u.String(), bytes.NewReader(r.body))
	if err != nil {
		return 0, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusConflict {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
		return 0, api.StatusError{Code: resp.StatusCode, Body: string(bytes.TrimSpace(body))}
	}
	if err := r.read(json.NewDecoder(resp.Body)); err != nil {
		return 0, fmt.Errorf("read the answer: %w", err)
	}
	_, _ = io.Copy(io.Discard, resp.Body) // frees the connection for the next request
	index, _ := strconv.ParseUint(resp.Header.Get("X-Consul-Index"), 10, 64)
	return index, nil
}

// eachOf reads a JSON array one element at a time.
func eachOf[T any](visit func(*T)) func(*json.Decoder) error {
	return func(dec *json.Decoder) error {
		if open, err := dec.Token(); err != nil || open != json.Delim('[') {
			return cmp.Or(err, fmt.Errorf("it begins with %v, not with a list", open))
		}
		for dec.More() {
			var element T
			if err := dec.Decode(&element); err != nil {
				return err
			}
			visit(&element)
		}
		_, err := dec.Token() // without the closing bracket, the list was cut short
		return err
	}
}
