package config

import (
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
)

// Etcd is the etcd block: one cluster, and its catalogs.
type Etcd struct {
	etcd.Config
	Catalogs []etcd.Catalog
}

// clientTLSKeys is what every client's tls block takes.
func (d *decoder) clientTLSKeys(t *setting.TLS) keys {
	return keys{
		"ca_file":     into(&t.CAFile, d.path),
		"cert_file":   into(&t.CertFile, d.path),
		"key_file":    into(&t.KeyFile, d.path),
		"server_name": into(&t.ServerName, str),
	}
}

func (d *decoder) consul(block *hcl.Block, c *consul.Config) {
	at, sound := d.body(block.Body, keys{
		"address":        into(&c.Address, str),
		"token":          into(&c.Token, str),
		"token_file":     into(&c.TokenFile, d.path),
		"datacenter":     into(&c.Datacenter, str),
		"namespace":      into(&c.Namespace, str),
		"partition":      into(&c.Partition, str),
		"mode":           into(&c.Mode, oneOf(consul.ModeAgent, consul.ModeCatalog)),
		"on_daemon_loss": into(&c.OnDaemonLoss, oneOf(guard.Advertise, guard.Withhold)),
	}, blocks{"tls": {decode: func(b *hcl.Block) {
		k := d.clientTLSKeys(&c.TLS)
		k["insecure_skip_verify"] = into(&c.TLS.InsecureSkipVerify, boolean)
		d.body(b.Body, k, nil)
	}}})
	if sound {
		d.check(block, at, c.Validate())
	}
}

func (d *decoder) etcd(block *hcl.Block) *Etcd {
	e := &Etcd{}
	var tlsAt places
	at, sound := d.body(block.Body, keys{
		"endpoints": into(&e.Endpoints, listOf(str)),
		"username":  into(&e.Username, str),
		"password":  into(&e.Password, str),
		"lease_ttl": into(&e.LeaseTTL, duration(time.Second)),
	}, blocks{
		"tls": {decode: func(b *hcl.Block) {
			e.TLS = &etcd.TLS{}
			tlsAt, _ = d.body(b.Body, d.clientTLSKeys(e.TLS), nil)
		}},
		"catalog": {label: "format", repeats: true, decode: func(b *hcl.Block) { d.catalog(b, e) }},
	})
	if !sound {
		return e
	}
	maps.Copy(at, tlsAt)
	d.check(block, at, e.Validate())
	if len(e.Catalogs) == 0 {
		d.failf(block.DefRange, `etcd needs a catalog block, such as catalog "grpc" { source = "/services/" }`)
	}
	return e
}

func (d *decoder) catalog(block *hcl.Block, e *Etcd) {
	format, err := choose(block.Labels[0], etcd.GRPC, etcd.SkyDNS, etcd.Plain, etcd.Kratos)
	c := etcd.Catalog{Format: format}
	at, sound := d.body(block.Body, keys{
		"source":        into(&c.Source, str),
		"advertise":     into(&c.Advertise, str),
		"leased_mirror": into(&c.LeasedMirror, boolean),
		"ttl":           into(&c.TTL, duration(time.Second)),
	}, nil)
	if err != nil {
		d.failf(block.LabelRanges[0], "catalog: %v", err)
		return
	}
	if !sound {
		return
	}
	with := append(slices.Clone(e.Catalogs), c)
	if err := etcd.ValidateCatalogs(with); err != nil {
		d.check(block, at, err)
		return
	}
	e.Catalogs = with
}
