package etcd_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"

	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

func TestAnUnreachableClusterIsNamedAndRetried(t *testing.T) {
	b := plainBed(t)
	b.add(t, "a")
	b.Members[0].Stop()
	d := adaptertest.Start(t, b.open(t), adaptertest.GuardAll)
	d.AwaitProblem(t, b.Members[0].Addr)
	d.AwaitProblem(t, "connection refused")
	must(t, b.Members[0].Start())
	d.AwaitReady(t)
	must(t, b.mirrors(t, "a")())
}

func TestARestoredBackupIsListedAgain(t *testing.T) {
	b := plainBed(t)
	server := b.Members[0]
	b.add(t, "a", "b", "old")
	server.Stop()
	restore, err := server.CopyData(t.TempDir())
	must(t, errors.Join(err, server.Start()))
	b.Deregister(t, "api", "old")
	b.add(t, "new")
	d := b.startWithholding(t)

	server.Stop()
	must(t, errors.Join(restore(), server.Start()))
	d.Await(t, "api", "old", adaptertest.Owned)
	d.AwaitGone(t, "api", "new")
	d.Route(t, "api", "a", guard.Withhold)
	b.awaitMirror(t, "b", "old")
}

func TestOutOfSpaceWithholdsNothingMore(t *testing.T) {
	t.Parallel()
	for _, binary := range []bool{false, true} {
		t.Run(fmt.Sprint("binary=", binary), func(t *testing.T) {
			t.Parallel()
			b := newBed(t, etcd.Plain, etcdbed.Options{Binary: binary, QuotaBytes: 2 << 20})
			b.add(t, "a", "b", "gone")
			d := b.start(t)
			testbed.Eventually(t, "etcd is full", func() error {
				if _, err := b.Client.Put(t.Context(), "/filler", strings.Repeat("x", 256<<10)); !errors.Is(err, rpctypes.ErrNoSpace) {
					return fmt.Errorf("a put gave %w", err)
				}
				return nil
			})
			d.Publish(adaptertest.NextRecord("api", d.Await(t, "api", "a", adaptertest.Owned), guard.Withhold))
			d.AwaitProblem(t, "etcdctl alarm disarm")
			b.Deregister(t, "api", "gone")
			if !binary { // etcd 3.4 may refuse every transaction by now
				b.awaitMirror(t, "a", "b")
			}
			testbed.Throughout(t, 5*quiet, "a stays in, and the status not ready", func() error {
				if d.LastStatus().Ready {
					return errors.New("it is ready")
				}
				return b.Holds(t, mirror+"api/a", "")()
			})

			b.Delete(t, "/filler")
			testbed.Must(b.Client.Compact(t.Context(), b.Revision(t), clientv3.WithCompactPhysical()))
			testbed.Must(b.Client.Defragment(t.Context(), b.Members[0].Addr))
			testbed.Must(b.Client.AlarmDisarm(t.Context(), &clientv3.AlarmMember{Alarm: pb.AlarmType_NONE}))
			b.awaitMirror(t, "b")
			d.AwaitReady(t)
		})
	}
}

func TestAMissingPermissionIsNamedWithItsGrant(t *testing.T) {
	t.Parallel()
	const read, readWrite = clientv3.PermissionType(clientv3.PermRead), clientv3.PermissionType(clientv3.PermReadWrite)
	for _, c := range []struct {
		prefix, access string
		needs          clientv3.PermissionType
	}{{source, "read", read}, {mirror, "readwrite", readWrite}, {"/capsync/", "readwrite", readWrite}} {
		t.Run(c.prefix, func(t *testing.T) {
			b := plainBed(t)
			b.enableAuth(t)
			end := clientv3.GetPrefixRangeEnd(c.prefix)
			grant := func(access clientv3.PermissionType) {
				testbed.Must(b.Client.RoleGrantPermission(t.Context(), "capsync", c.prefix, end, access))
			}
			want := "role needs `etcdctl role grant-permission capsync --prefix=true " + c.access + " " + c.prefix + "`"
			d := b.startWithholding(t)
			testbed.Must(b.Client.RoleRevokePermission(t.Context(), "capsync", c.prefix, end))
			d.AwaitProblem(t, want)
			if c.needs == readWrite {
				grant(read)
				d.Stop()
				d = adaptertest.Start(t, b.open(t), adaptertest.GuardAll)
				d.AwaitProblem(t, "write under "+c.prefix)
				d.AwaitProblem(t, want)
			}
			grant(c.needs)
			d.AwaitReady(t)
			d.Route(t, "api", "a", guard.Advertise)
			b.awaitMirror(t, "a", "b")
		})
	}
}

func TestBadCredentialsAreNamedButNotShown(t *testing.T) {
	b := plainBed(t)
	b.enableAuth(t)
	for _, c := range []struct{ username, password, want string }{
		{"", "", "set username and password"},
		{"capsync", "hunter2", `check the password of user "capsync"`},
	} {
		b.config.Username, b.config.Password = c.username, c.password
		d := adaptertest.Start(t, b.open(t), adaptertest.GuardAll)
		d.AwaitProblem(t, c.want)
		if all := d.LastStatus().Problem + b.log.String(); strings.Contains(all, "hunter2") {
			t.Errorf("the password is in %s", all)
		}
	}
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	serverCert, serverKey := ca.Issue(t, "server", "etcd.test")
	cert, key := ca.Issue(t, "capsync")
	options := etcdbed.Options{TLS: &etcdbed.TLS{
		CertFile: serverCert, KeyFile: serverKey, ClientCAFile: ca.File,
		Client: &tls.Config{RootCAs: ca.Pool, ServerName: "etcd.test", Certificates: []tls.Certificate{testbed.Must(tls.LoadX509KeyPair(cert, key))}},
	}}
	b := newBed(t, etcd.Plain, options)

	b.config.TLS = &etcd.TLS{CAFile: testbed.NewCA(t).File, CertFile: cert, KeyFile: key, ServerName: "etcd.test"}
	wrongCA := adaptertest.Start(t, b.open(t), adaptertest.GuardAll)
	b.config.TLS = &etcd.TLS{CAFile: ca.File, CertFile: cert, KeyFile: key}
	wrongName := adaptertest.Start(t, b.open(t), adaptertest.GuardAll)
	b.config.TLS = &etcd.TLS{CAFile: ca.File, CertFile: cert, KeyFile: key, ServerName: "etcd.test"}
	b.startWithholding(t)
	b.awaitMirror(t, "b")
	wrongCA.AwaitProblem(t, "unknown authority")
	wrongName.AwaitProblem(t, "cannot validate certificate for 127.0.0.1")
}

// It is not parallel, and its server is another process, so that all new goroutines are the registry's.
func TestRunAndCloseLeaveNoGoroutine(t *testing.T) {
	b := newBed(t, etcd.Plain, etcdbed.Options{Binary: true})
	before := goleak.IgnoreCurrent()
	d := b.startWithholding(t)
	testbed.Must(b.Client.Revoke(t.Context(), clientv3.LeaseID(b.List(t, records).Kvs[0].Lease)))
	testbed.Eventually(t, "the record is back, on a new lease", b.Holds(t, records+"api/", "a"))
	d.Stop()
	must(t, errors.Join(d.Release(t.Context()), d.Close()))
	testbed.Eventually(t, "the goroutines have ended", func() error { return goleak.Find(before) })
}
