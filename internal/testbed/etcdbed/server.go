// Package etcdbed runs real etcd servers on loopback, embedded or as the etcd
// binary, and CoreDNS over them.
package etcdbed

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/capsync/capsync/internal/testbed"
)

// Options says what to start. The zero value is one embedded server.
type Options struct {
	// Members is the size of the cluster.
	Members int
	// Binary runs the etcd program (3.4, as the tools script installs it) instead of embedding a server.
	Binary bool
	// QuotaBytes is the size at which the database is out of space.
	QuotaBytes int64
	// AuthToken is etcd's --auth-token.
	AuthToken string
	// TLS, if not nil, is served to clients.
	TLS *TLS
}

// TLS is a server's certificate, and how to reach it.
type TLS struct {
	CertFile, KeyFile string
	// ClientCAFile, if set, makes the server demand a client certificate.
	ClientCAFile string
	// Client is what the cluster's own client uses.
	Client *tls.Config
}

// Cluster is one or more running servers.
type Cluster struct {
	// Client reaches every member, as root once EnableAuth has been called.
	Client  *clientv3.Client
	Members []*Member
	options Options
}

// Member is one server. It keeps its ports and its data over a restart.
type Member struct {
	// Addr is the host:port for clients.
	Addr            string
	name, dir, peer string
	cluster         *Cluster
	stop            func()
}

// Launch starts a cluster with its data in dir, and waits until it serves.
func Launch(dir string, options Options) (*Cluster, error) {
	n := max(options.Members, 1)
	ports, err := testbed.FreePorts(2 * n)
	if err != nil {
		return nil, err
	}
	c := &Cluster{options: options}
	for i := range n {
		name := fmt.Sprintf("etcd-%d", ports[2*i])
		c.Members = append(c.Members, &Member{
			Addr: testbed.Addr(ports[2*i]), peer: "http://" + testbed.Addr(ports[2*i+1]),
			name: name, dir: filepath.Join(dir, name), cluster: c,
		})
	}
	errs := make([]error, n)
	var starts sync.WaitGroup
	for i, m := range c.Members {
		starts.Go(func() { errs[i] = m.Start() })
	}
	starts.Wait()
	if err = errors.Join(errs...); err == nil {
		err = c.connect("")
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Start is Launch for a test: the cluster stops when the test ends.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := Launch(t.TempDir(), options)
	if err != nil { // another test may have taken a port first
		c, err = Launch(t.TempDir(), options)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Endpoints is the host:port of each member.
func (c *Cluster) Endpoints() []string {
	var all []string
	for _, m := range c.Members {
		all = append(all, m.Addr)
	}
	return all
}

// Close stops the client and every member.
func (c *Cluster) Close() {
	if c.Client != nil {
		_ = c.Client.Close()
	}
	for _, m := range c.Members {
		m.Stop()
	}
}

// connect replaces Client, and waits until the cluster answers it.
func (c *Cluster) connect(rootPassword string) error {
	config := clientv3.Config{Endpoints: c.Endpoints(), Logger: zap.NewNop(), DialTimeout: 10 * time.Second}
	config.DialOptions = []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: 50 * time.Millisecond},
		MinConnectTimeout: 10 * time.Second,
	})}
	if rootPassword != "" {
		config.Username, config.Password = "root", rootPassword
	}
	if c.options.TLS != nil {
		config.TLS = c.options.TLS.Client
		config.DialOptions = append(config.DialOptions, grpc.WithAuthority(config.TLS.ServerName))
	}
	return testbed.Await(testbed.Patience, func() (err error) {
		if c.Client != nil {
			_ = c.Client.Close()
		}
		if c.Client, err = clientv3.New(config); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_, err = c.Client.Get(ctx, "/")
		return err
	})
}

// Start starts a stopped member. It doesn't wait for a quorum.
func (m *Member) Start() error {
	var peers []string
	for _, other := range m.cluster.Members {
		peers = append(peers, other.name+"="+other.peer)
	}
	if m.cluster.options.Binary {
		return m.startBinary(strings.Join(peers, ","))
	}
	return m.startEmbedded(strings.Join(peers, ","))
}

// Stop stops the member, if it runs.
func (m *Member) Stop() {
	if m.stop != nil {
		m.stop()
		m.stop = nil
	}
}

// CopyData copies the data of a stopped member, as a backup does, and gives
// the function that puts the copy back while it is stopped again.
func (m *Member) CopyData(dir string) (restore func() error, err error) {
	restore = func() error { return errors.Join(os.RemoveAll(m.dir), os.CopyFS(m.dir, os.DirFS(dir))) }
	return restore, os.CopyFS(dir, os.DirFS(m.dir))
}

func (m *Member) clientURL() string {
	if m.cluster.options.TLS != nil {
		return "https://" + m.Addr
	}
	return "http://" + m.Addr
}

func (m *Member) startEmbedded(peers string) error {
	options := m.cluster.options
	config := embed.NewConfig()
	config.Name, config.Dir, config.InitialCluster = m.name, m.dir, peers
	config.ListenClientUrls, config.AdvertiseClientUrls = urls(m.clientURL()), urls(m.clientURL())
	config.ListenPeerUrls, config.AdvertisePeerUrls = urls(m.peer), urls(m.peer)
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	config.UnsafeNoFsync, config.EnableGRPCGateway = true, false
	config.BcryptCost = bcryptCost
	config.QuotaBackendBytes = options.QuotaBytes
	if options.AuthToken != "" {
		config.AuthToken = options.AuthToken
	}
	if t := options.TLS; t != nil {
		config.ClientTLSInfo = transport.TLSInfo{
			CertFile: t.CertFile, KeyFile: t.KeyFile, TrustedCAFile: t.ClientCAFile, ClientCertAuth: t.ClientCAFile != "",
		}
	}
	server, err := embed.StartEtcd(config)
	if err != nil {
		return fmt.Errorf("start %s: %w", m.name, err)
	}
	m.stop = func() {
		server.Server.HardStop() // or Close would wait for open watches
		server.Close()
	}
	return nil
}

func (m *Member) startBinary(peers string) error {
	program, err := testbed.Tool("etcd")
	if err != nil {
		return err
	}
	options := m.cluster.options
	args := []string{
		"--name", m.name, "--data-dir", m.dir, "--initial-cluster", peers,
		"--listen-client-urls", m.clientURL(), "--advertise-client-urls", m.clientURL(),
		"--listen-peer-urls", m.peer, "--initial-advertise-peer-urls", m.peer,
		fmt.Sprint("--bcrypt-cost=", bcryptCost), fmt.Sprint("--quota-backend-bytes=", options.QuotaBytes),
	}
	if options.AuthToken != "" {
		args = append(args, "--auth-token", options.AuthToken)
	}
	if t := options.TLS; t != nil {
		args = append(args, "--cert-file", t.CertFile, "--key-file", t.KeyFile,
			"--trusted-ca-file="+t.ClientCAFile, fmt.Sprint("--client-cert-auth=", t.ClientCAFile != ""))
	}
	process, err := testbed.Start(exec.Command(program, args...))
	if err != nil {
		return err
	}
	m.stop = process.Kill
	return nil
}

func urls(raw string) []url.URL { return []url.URL{*testbed.Must(url.Parse(raw))} }

// RunTests is the body of a TestMain. Tests of etcd mostly wait for leases and
// elections, so it runs more of them at once than a small machine has cores.
func RunTests(m *testing.M) {
	if err := flag.Set("test.parallel", fmt.Sprint(max(4, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	m.Run()
}
