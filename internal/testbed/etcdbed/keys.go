package etcdbed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/internal/testbed"
)

// Do carries out an operation, trying again while the cluster recovers from a fault.
func (c *Cluster) Do(t testing.TB, op clientv3.Op) clientv3.OpResponse {
	t.Helper()
	var resp clientv3.OpResponse
	testbed.Eventually(t, "etcd answers", func() (err error) {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		resp, err = c.Client.Do(ctx, op)
		if c.Client.Username != "" && err != nil { // on etcd 3.4, only a new client gets over an expired token
			err = errors.Join(err, c.connect(c.Client.Password))
		}
		return err
	})
	return resp
}

// Put sets a key.
func (c *Cluster) Put(t testing.TB, key, value string, options ...clientv3.OpOption) {
	t.Helper()
	c.Do(t, clientv3.OpPut(key, value, options...))
}

// Delete removes a key.
func (c *Cluster) Delete(t testing.TB, key string, options ...clientv3.OpOption) {
	t.Helper()
	c.Do(t, clientv3.OpDelete(key, options...))
}

// List reads every key under a prefix.
func (c *Cluster) List(t testing.TB, prefix string) *clientv3.GetResponse {
	t.Helper()
	return c.Do(t, clientv3.OpGet(prefix, clientv3.WithPrefix())).Get()
}

// Values maps each key under a prefix, less the prefix, to its value.
func (c *Cluster) Values(t testing.TB, prefix string) map[string]string {
	t.Helper()
	values := map[string]string{}
	for _, kv := range c.List(t, prefix).Kvs {
		values[strings.TrimPrefix(string(kv.Key), prefix)] = string(kv.Value)
	}
	return values
}

// Holds gives a check that the keys under a prefix, less the prefix, are exactly these.
func (c *Cluster) Holds(t testing.TB, prefix string, keys ...string) func() error {
	return func() error {
		got, want := slices.Sorted(maps.Keys(c.Values(t, prefix))), slices.Sorted(slices.Values(keys))
		if !slices.Equal(got, want) {
			return fmt.Errorf("%s holds %q, want %q", prefix, got, want)
		}
		return nil
	}
}

// Dump describes every key under a prefix, so that any write there changes it.
func (c *Cluster) Dump(t testing.TB, prefix string) string {
	t.Helper()
	var dump strings.Builder
	for _, kv := range c.List(t, prefix).Kvs {
		fmt.Fprintf(&dump, "%q=%q revision %d lease %x\n", kv.Key, kv.Value, kv.ModRevision, kv.Lease)
	}
	return dump.String()
}

// Revision is the store's revision, which each write raises.
func (c *Cluster) Revision(t testing.TB) int64 {
	t.Helper()
	return c.Do(t, clientv3.OpGet("/")).Get().Header.Revision
}
