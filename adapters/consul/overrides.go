package consul

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/guard"
)

const overridePrefix = "capsync/overrides/"

var errDryRun = errors.New("a dry run writes nothing")

func overrideKey(service, instance string) string {
	if instance == "" {
		return overridePrefix + safeName(service)
	}
	return overridePrefix + safeName(service) + "/" + safeName(instance)
}

// SetOverride stores an override in Consul's KV store, for every daemon to obey.
func (r *Registry) SetOverride(ctx context.Context, o guard.Override) error {
	if err := o.Validate(); err != nil {
		return err
	}
	o.V = guard.RecordVersion
	return r.writeOverride(ctx, "store the override", o.Service, o.Instance, func(service string, w *api.WriteOptions) error {
		o.Service = service
		value, err := json.Marshal(o)
		if err == nil {
			_, err = r.client.KV().Put(&api.KVPair{Key: overrideKey(service, o.Instance), Value: value}, w)
		}
		return err
	})
}

// ClearOverride removes an override, if there is one.
func (r *Registry) ClearOverride(ctx context.Context, service, instance string) error {
	return r.writeOverride(ctx, "clear the override", service, instance, func(service string, w *api.WriteOptions) error {
		_, err := r.client.KV().Delete(overrideKey(service, instance), w)
		return err
	})
}

// writeOverride makes a request for this spelling of the service, and for each other that has the override stored.
func (r *Registry) writeOverride(ctx context.Context, action, service, instance string, request func(service string, w *api.WriteOptions) error) error {
	if r.cfg.DryRun {
		return fmt.Errorf("%s: %w", action, errDryRun)
	}
	return r.client.explain(action, mayWrite("key", overridePrefix), r.client.write(ctx, func(w *api.WriteOptions) error {
		if err := request(service, w); err != nil {
			return err
		}
		pairs, _, err := r.client.KV().List(overridePrefix, new(api.QueryOptions).WithContext(w.Context()))
		if err != nil && isDenial(err.Error()) {
			return nil // a token for one service's keys has no other spelling to write
		}
		for _, pair := range pairs {
			o, bad := guard.ParseOverride(pair.Value)
			if err == nil && bad == nil && o.Instance == instance && o.Service != service && poolKey(o.Service) == poolKey(service) {
				err = request(o.Service, w)
			}
		}
		return err
	}))
}

// ListOverrides reads the overrides once.
func (r *Registry) ListOverrides(ctx context.Context) (all []guard.Override, err error) {
	err = r.client.call(ctx, func(q *api.QueryOptions) error {
		pairs, _, err := r.client.KV().List(overridePrefix, q)
		all, _ = r.parseOverrides(pairs, nil)
		return err
	})
	return all, r.client.explain("read the overrides", mayRead("key", overridePrefix), err)
}

// watchOverrides reports the stored overrides. While they can't be read, the last that were stay in force.
func (r *Registry) watchOverrides(ctx context.Context, v *view) {
	var last []guard.Override
	var warned map[string]uint64
	reported := false
	v.follow(ctx, sourceOverrides, v.board.fail, func(q *api.QueryOptions) (*api.QueryMeta, error) {
		pairs, meta, err := r.client.KV().List(overridePrefix, q)
		if err != nil {
			return nil, r.client.explain("read the overrides", mayRead("key", overridePrefix), err)
		}
		var all []guard.Override
		if all, warned = r.parseOverrides(pairs, warned); !reported || !slices.Equal(all, last) {
			last, reported = all, true
			v.observer.Overrides(slices.Clone(all))
		}
		return meta, nil
	})
}

// parseOverrides skips bad entries, and warns once about each version of one.
func (r *Registry) parseOverrides(pairs api.KVPairs, warned map[string]uint64) (all []guard.Override, bad map[string]uint64) {
	bad = map[string]uint64{}
	for _, pair := range pairs {
		if o, err := guard.ParseOverride(pair.Value); err == nil {
			all = append(all, o)
		} else if bad[pair.Key] = pair.ModifyIndex; warned[pair.Key] != pair.ModifyIndex {
			r.log.Warn("skipping an override that can't be read", "key", fmt.Sprintf("%q", pair.Key), "error", err)
		}
	}
	return all, bad
}
