package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/load"
)

// registry is a running Consul or etcd.
type registry interface {
	register(ctx context.Context, service, id, addr string) error
	// resolver finds a service as its clients do: they know nothing of capsync.
	resolver(service string) load.Resolver
	// config is the block that points capsync at the registry.
	config() string
	close()
}

// launcher starts a registry that keeps its files in dir.
type launcher func(dir string) (registry, error)

// Instances register under one prefix, and clients read capsync's mirror of it.
const source, mirror = "/services/", "/available/"

type etcd struct{ cluster *etcdbed.Cluster }

func launchEtcd(dir string) (registry, error) {
	cluster, err := etcdbed.Launch(dir, etcdbed.Options{})
	if errors.Is(err, syscall.EADDRINUSE) { // a free port was taken before etcd bound it
		cluster, err = etcdbed.Launch(dir, etcdbed.Options{})
	}
	return etcd{cluster}, err
}

func (e etcd) register(ctx context.Context, service, id, addr string) error {
	_, err := e.cluster.Client.Put(ctx, source+service+"/"+id, addr)
	return err
}

func (e etcd) resolver(service string) load.Resolver {
	return func(ctx context.Context) ([]string, error) {
		list, err := e.cluster.Client.Get(ctx, mirror+service+"/", clientv3.WithPrefix(), clientv3.WithSerializable())
		if err != nil {
			return nil, err
		}
		var addrs []string
		for _, kv := range list.Kvs {
			addrs = append(addrs, string(kv.Value))
		}
		return addrs, nil
	}
}

func (e etcd) config() string {
	return fmt.Sprintf(`etcd {
  endpoints = [%q]
  catalog "plain" {
    source    = %q
    advertise = %q
  }
}`, e.cluster.Endpoints()[0], source, mirror)
}

func (e etcd) close() { e.cluster.Close() }

type consul struct{ agent *consulbed.Agent }

func launchConsul(dir string) (registry, error) {
	agent, err := consulbed.Launch(dir, consulbed.Options{})
	return consul{agent}, err
}

func (c consul) register(_ context.Context, service, id, addr string) error {
	if service != guardedService {
		id = service + "-" + id // an agent's ids are unique across its services
	}
	return c.agent.Register(consulbed.Service{Name: service, ID: id, Addr: addr})
}

func (c consul) resolver(service string) load.Resolver {
	return func(context.Context) ([]string, error) { return c.agent.LookupSRV(service) }
}

func (c consul) config() string { return fmt.Sprintf("consul { address = %q }", c.agent.Addr) }

func (c consul) close() { c.agent.Kill() }
