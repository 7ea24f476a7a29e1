package consul

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/pause"
)

const (
	fleetPrefix = "capsync/fleet/"
	// sessionTTL is the least that Consul allows. A session lapses after twice that.
	sessionTTL = 10 * time.Second
	// A daemon renews so often, and gives up on an answer so soon, that a term outlasts one lost renewal.
	renewEvery, renewTimeout = 2 * time.Second, 3 * time.Second
	// maxState fits a transaction of 512 KiB once it is in base64.
	maxState = 380 << 10
)

func lockKey(service string) string { return fleetPrefix + cluster.LockPrefix + safeName(service) }

// Campaign implements adapters.Elector.
func (r *Registry) Campaign(ctx context.Context, address string, changed func(adapters.Roster)) {
	e := cluster.Election{
		Store: store{r, "elect the daemon that grants, as peers needs"}, MaxState: maxState,
		DryRun: r.cfg.DryRun, OwnsHost: r.cfg.Mode != ModeCatalog, Member: &r.member,
	}
	e.Campaign(ctx, address, changed)
}

// store is the cluster.Store below fleetPrefix. Its errors name its purpose.
type store struct {
	*Registry
	purpose string
}

func (r *Registry) memberStore() store { return store{r, "share out the services"} }

func (s store) explainKeys(err error) error {
	return s.client.explain(s.purpose, mayWrite("key", fleetPrefix), err)
}

func (s store) explainSession(err error) error {
	return s.client.explain("hold a session to "+s.purpose, mayWrite("session", ""), err)
}

func (s store) List(ctx context.Context, prefix string) (entries []cluster.Entry, err error) {
	_ = s.reloadToken() // the old token stays in use, and Run warns of the file
	err = s.client.call(ctx, func(q *api.QueryOptions) error {
		q.RequireConsistent = true
		pairs, _, err := s.client.KV().List(fleetPrefix+prefix, q)
		for _, pair := range pairs {
			entries = append(entries, cluster.Entry{
				Key: strings.TrimPrefix(pair.Key, fleetPrefix), Value: pair.Value,
				Created: pair.CreateIndex, Modified: pair.ModifyIndex, Held: pair.Session != "",
			})
		}
		return err
	})
	// A dry run has no write that would show why the list is empty.
	if err == nil && len(entries) == 0 && s.cfg.DryRun {
		return nil, s.client.require(ctx, "list the peers", mayRead("key", fleetPrefix))
	}
	return entries, s.explainKeys(err)
}

func (s store) Watch(ctx context.Context, prefix string, changed func()) {
	s.client.watch(ctx, func(q *api.QueryOptions) (*api.QueryMeta, error) {
		// Without its slash, the folder is listed as one name, however many keys it has.
		_, meta, err := s.client.KV().Keys(fleetPrefix+strings.TrimSuffix(prefix, "/"), "/", q)
		if err == nil && meta.LastIndex != q.WaitIndex {
			changed()
		}
		return meta, err
	}, func(error) bool { return false }) // List meets the same fault, and reports it
}

func (store) TTL() time.Duration { return sessionTTL }

// Open names no check, so a slow node doesn't end the session. Fenced writes need no lock-delay, but 0 means 15 s.
func (s store) Open(ctx context.Context) (cluster.Session, error) {
	opened := &session{store: s}
	err := s.client.write(ctx, func(w *api.WriteOptions) (err error) {
		opened.id, _, err = s.client.Session().CreateNoChecks(&api.SessionEntry{
			Name: "capsync", TTL: sessionTTL.String(), LockDelay: time.Millisecond, Behavior: api.SessionBehaviorDelete,
		}, w)
		if err != nil {
			return err
		}
		// The agent would name its node only to a token with more rights than catalog mode's.
		info, _, err := s.client.Session().Info(opened.id, (&api.QueryOptions{RequireConsistent: true}).WithContext(w.Context()))
		if err == nil && info == nil {
			err = cluster.ErrLapsed
		} else if err == nil {
			opened.node = info.Node
		}
		return err
	})
	return opened, s.explainSession(err)
}

// EndedEarly is true if the node has left the catalog since, as it does when its agent is stopped.
// Consul then ends its sessions at once. A lock-delay would cover that too, but slow every takeover.
func (s store) EndedEarly(ctx context.Context, node string, index uint64) (early bool, err error) {
	err = s.client.call(ctx, func(q *api.QueryOptions) error {
		q.RequireConsistent = true
		found, _, err := s.client.Catalog().NodeServiceList(node, q)
		early = found == nil || found.Node == nil || found.Node.CreateIndex > index
		return err
	})
	return early, s.client.explain("look for the last granter's node", mayRead("node", node), err)
}

// session implements cluster.Session.
type session struct {
	store
	id, node string
}

func (s *session) ID() string   { return s.id }
func (s *session) Host() string { return s.node }

func (s *session) Keep(ctx context.Context, renewed func(time.Time, error)) {
	var backoff pause.Backoff
	for wait := renewEvery; pause.Sleep(ctx, wait); {
		bounded, cancel := context.WithTimeout(ctx, renewTimeout)
		sent := time.Now()
		// Session.Renew would leave the reason out of a refusal.
		_, err := s.client.Raw().Write("/v1/session/renew/"+s.id, nil, nil, new(api.WriteOptions).WithContext(bounded))
		cancel()
		refusal, _ := errors.AsType[api.StatusError](err)
		switch wait = renewEvery; {
		case ctx.Err() != nil:
			return
		case err == nil:
			backoff.Reset()
		case refusal.Code == http.StatusNotFound:
			err = cluster.ErrLapsed
		default:
			wait, err = min(backoff.Next(), wait), s.explainSession(err)
		}
		renewed(sent, err)
	}
}

func (s *session) Lock(ctx context.Context, keys ...cluster.Entry) error {
	return s.each(ctx, api.KVLock, keys)
}

func (s *session) Unlock(ctx context.Context, keys ...cluster.Entry) error {
	return s.each(ctx, api.KVDeleteCAS, keys)
}

// each leaves out a lost race for a key, which the next list shows.
func (s *session) each(ctx context.Context, verb api.KVOp, keys []cluster.Entry) error {
	steps := make([]step, len(keys))
	for i, e := range keys {
		steps[i].op.KV = &api.KVTxnOp{Verb: verb, Key: fleetPrefix + e.Key, Value: e.Value, Session: s.id, Index: e.Modified}
	}
	races := []string{"lock is already held", "lock delay", "index is stale"}
	for _, err := range s.client.transact(ctx, steps) {
		switch {
		case err == nil || slices.ContainsFunc(races, func(race string) bool { return strings.Contains(err.Error(), race) }):
		case strings.Contains(err.Error(), "invalid session"):
			return cluster.ErrLapsed
		default:
			return s.explainKeys(err)
		}
	}
	return nil
}

func (s *session) Put(ctx context.Context, key string, value []byte, held string, unchanged ...cluster.Entry) error {
	checks := []txnOp{{KV: &api.KVTxnOp{Verb: api.KVCheckSession, Key: fleetPrefix + held, Session: s.id}}}
	for _, e := range unchanged {
		check := &api.KVTxnOp{Verb: api.KVCheckIndex, Key: fleetPrefix + e.Key, Index: e.Modified}
		if e.Modified == 0 {
			check.Verb = api.KVCheckNotExists
		}
		checks = append(checks, txnOp{KV: check})
	}
	// Consul leaves the index as it is after a write that changes nothing, so the flags always change.
	put := &api.KVTxnOp{Verb: api.KVSet, Key: fleetPrefix + key, Value: value, Flags: rand.Uint64N(1 << 53)}
	refusals, err := s.client.commit(ctx, append(checks, txnOp{KV: put}))
	for _, r := range refusals {
		if r.OpIndex < len(checks) && !isDenial(r.What) {
			return cluster.ErrChanged
		}
		err = errors.New(r.What)
	}
	return s.explainKeys(err)
}

func (s *session) Close(ctx context.Context) error {
	return s.client.explain("end the session", mayWrite("session", ""), s.client.write(ctx, func(w *api.WriteOptions) error {
		_, err := s.client.Session().Destroy(s.id, w)
		return err
	}))
}
