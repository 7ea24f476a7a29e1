package scale

import (
	"context"
	"testing"
	"time"
)

// BenchmarkStandbyTier measures one pool of 5,000 at rest, with and without a tenth of it on standby.
func BenchmarkStandbyTier(b *testing.B) {
	const size, every = 5000, 2 * time.Second
	atRest := func(standbys int) cost {
		f, r := startFleet(b, shape{instances: size, names: 1}), startEtcd(b)
		defer r.Etcd.Close()
		for _, in := range f.instances[:standbys] {
			in.tier = "premium"
		}
		r.register(f.instances...)
		tier := ""
		if standbys > 0 {
			tier = `tier "premium" { standby = true }`
		}
		d := r.Guard("service \"*\" {\n" + tier + "\nprobe \"headers\" { interval = \"" + every.String() + "\" }\n}")
		defer d.Kill()
		f.awaitProbes(b, 3)
		awaitSlowly(b, is(r.records, size))
		awaitSlowly(b, is(r.withheld, standbys))
		return measure(d.Pid(), f, every)
	}
	without, with := atRest(0), atRest(size/10)
	report(b, without.corePct, "%core/no-standby")
	report(b, with.corePct, "%core/standby")
	report(b, with.onTimePct, "%on-time/standby")
	// A daemon that can't keep up uses all the CPU that it gets, with or without standbys.
	atMost(b, "% of probes late", 100-min(with.onTimePct, without.onTimePct), 1)
	atMost(b, "% more CPU with a standby tier", 100*(with.corePct/without.corePct-1), 50)
}

// BenchmarkLargeSharedQuota has 5,000 instances on one quota, which falls from 14% to 2% in seven
// steps. At each step an instance of another service runs short, and is timed until it is withheld.
func BenchmarkLargeSharedQuota(b *testing.B) {
	const sharers, steps = 5000, 7
	for _, reg := range registries {
		b.Run(reg.name, func(b *testing.B) {
			// Half of the other service stays sound, so that none of its short instances is needed.
			f, r := startFleet(b, shape{instances: sharers + 2*steps, names: 1}), reg.start(b)
			shared, others := f.instances[0], f.instances[sharers:]
			for _, in := range f.instances[:sharers] {
				in.bucket, in.sharedQuota = shared.bucket, "shared"
			}
			for _, in := range others {
				in.service = "other"
			}
			r.register(f.instances...)
			d := r.Guard(serviceBlock("interval = \"250ms\"\nmax_quota_pct = 100"))
			awaitRecords(b, r, len(f.instances))

			stop := slowest(b, func(context.Context) error {
				_, err := d.Get("/healthz")
				return err
			})
			var verdict time.Duration
			for i, in := range others[:steps] {
				shared.spendDownTo(14 - 2*i)
				time.Sleep(250 * time.Millisecond) // for a probe to read that
				began := time.Now()
				in.drain()
				awaitSlowly(b, is(func() int { return r.withheldOf("other") }, i+1))
				verdict = max(verdict, time.Since(began))
				time.Sleep(time.Second)
			}
			healthz, failed := stop()
			report(b, verdict.Seconds(), "s/verdict")
			report(b, healthz.Seconds(), "s/healthz")
			atMost(b, "seconds until the other service's verdict, the wait for a probe included", verdict.Seconds(), 1)
			atMost(b, "seconds for /healthz", healthz.Seconds(), 1)
			atMost(b, "failures of /healthz", float64(failed), 0)
		})
	}
}
