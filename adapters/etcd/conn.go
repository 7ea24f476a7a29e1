package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
)

const (
	callTimeout = 5 * time.Second
	// pingAfter is the shortest time between pings that gRPC allows.
	pingAfter = 10 * time.Second
)

var errStaleToken = errors.New("the auth token has expired")

// conn is a client that is built when first needed, and again after a fault
// that may have left it stuck.
type conn struct {
	config Config
	urls   []string
	// building is held while the client is built. It is a channel so that a wait for it can end.
	building chan struct{}
	client   atomic.Pointer[clientv3.Client]
	// cause is what gRPC said of the last failed call: the client reduces a
	// refused connection or a bad certificate to "deadline exceeded".
	cause atomic.Pointer[string]
	drops dropCounter
}

// dropCounter is a gRPC stats handler that counts lost connections. The client
// hides them by resuming its watches, which can lose a compacted delete.
type dropCounter struct{ atomic.Int64 }

func (d *dropCounter) HandleConn(_ context.Context, event stats.ConnStats) {
	if _, ended := event.(*stats.ConnEnd); ended {
		d.Add(1)
	}
}

func (*dropCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*dropCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*dropCounter) HandleRPC(context.Context, stats.RPCStats)                         {}

// action describes a call for its error message.
type action struct {
	what   string
	grants []grant
}

// grant is a permission on a prefix, in etcdctl's words.
type grant struct{ access, prefix string }

// do makes one call with a deadline. Its error names the cluster and the remedy.
func (c *conn) do(ctx context.Context, a action, call func(context.Context, *clientv3.Client) error) error {
	err := c.try(ctx, call)
	if errors.Is(err, errStaleToken) {
		err = c.try(ctx, call)
	}
	if err != nil {
		return c.explain(a, err)
	}
	return nil
}

// op is do for one operation on keys.
func (c *conn) op(ctx context.Context, a action, op clientv3.Op) (resp clientv3.OpResponse, err error) {
	err = c.do(ctx, a, func(ctx context.Context, client *clientv3.Client) (err error) {
		resp, err = client.Do(ctx, op)
		return err
	})
	return resp, err
}

func (c *conn) try(ctx context.Context, call func(context.Context, *clientv3.Client) error) error {
	client, err := c.get(ctx)
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), callTimeout)
	defer cancel()
	err = call(bounded, client)
	stuck := errors.Is(err, errStaleToken) || err != nil && bounded.Err() != nil && ctx.Err() == nil
	if stuck && c.client.CompareAndSwap(client, nil) {
		_ = client.Close() // it is of no more use either way
	}
	return err
}

func (c *conn) get(ctx context.Context) (*clientv3.Client, error) {
	select {
	case c.building <- struct{}{}:
		defer func() { <-c.building }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if client := c.client.Load(); client != nil {
		return client, nil
	}
	tlsConfig, err := c.config.tlsConfig()
	if err != nil {
		return nil, err
	}
	// The client outlives ctx, which only bounds logging in.
	life, end := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, end)()
	client, err := clientv3.New(clientv3.Config{
		Endpoints: c.urls, Username: c.config.Username, Password: c.config.Password, TLS: tlsConfig,
		Context: life, Logger: zap.NewNop(),
		DialTimeout: callTimeout, DialKeepAliveTime: pingAfter, DialKeepAliveTimeout: callTimeout,
		DialOptions: c.dialOptions(),
	})
	if err == nil && ctx.Err() != nil {
		_ = client.Close() // its life may have ended with ctx
		err = ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	c.client.Store(client)
	return client, nil
}

func (c *conn) dialOptions() []grpc.DialOption {
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, time.Second
	options := []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(c.intercept), grpc.WithStatsHandler(&c.drops),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: callTimeout}),
	}
	// gRPC prefers the endpoint's host to tls.Config.ServerName, but not to an authority.
	if c.config.TLS != nil && c.config.TLS.ServerName != "" {
		options = append(options, grpc.WithAuthority(c.config.TLS.ServerName))
	}
	return options
}

func (c *conn) intercept(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, req, reply, cc, options...)
	if err == nil {
		c.cause.Store(nil)
		return nil
	}
	c.cause.Store(new(status.Convert(err).Message()))
	// The client sends its expired token with the request for a new one, which
	// etcd 3.4 refuses for ever. Only a new client gets out of that.
	if strings.HasSuffix(method, "/Authenticate") && errors.Is(rpctypes.Error(err), rpctypes.ErrInvalidAuthToken) {
		return errStaleToken
	}
	return err
}

func (c *conn) explain(a action, err error) error {
	var remedy string
	switch {
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		var commands []string
		for _, g := range a.grants {
			commands = append(commands, fmt.Sprintf("etcdctl role grant-permission capsync --prefix=true %s %s", g.access, g.prefix))
		}
		remedy = ": the user's role needs `" + strings.Join(commands, "` and `") + "`"
	case errors.Is(err, rpctypes.ErrAuthFailed):
		remedy = fmt.Sprintf(": check the password of user %q", c.config.Username)
	case errors.Is(err, rpctypes.ErrUserEmpty):
		remedy = ": auth is on, so set username and password"
	case errors.Is(err, rpctypes.ErrNoSpace):
		remedy = ": nothing more is withheld until you compact, defragment and run `etcdctl alarm disarm`"
	case errors.Is(err, context.DeadlineExceeded):
		if cause := c.cause.Load(); cause != nil && *cause != context.DeadlineExceeded.Error() {
			remedy = ": " + *cause
		}
	}
	return fmt.Errorf("%s in etcd at %s: %w%s", a.what, strings.Join(c.urls, ", "), err, remedy)
}

func (c *conn) close() {
	if client := c.client.Swap(nil); client != nil {
		_ = client.Close() // it only says that its context has ended
	}
}

func (c *conn) grantLease(ctx context.Context, a action, ttl time.Duration) (lease clientv3.LeaseID, err error) {
	err = c.do(ctx, a, func(ctx context.Context, client *clientv3.Client) error {
		resp, err := client.Grant(ctx, int64(ttl/time.Second))
		if err == nil {
			lease = resp.ID
		}
		return err
	})
	return lease, err
}

// timeToLive is negative for a lease that has lapsed.
func (c *conn) timeToLive(ctx context.Context, a action, lease clientv3.LeaseID) (seconds int64, err error) {
	err = c.do(ctx, a, func(ctx context.Context, client *clientv3.Client) error {
		resp, err := client.TimeToLive(ctx, lease)
		if err == nil {
			seconds = resp.TTL
		}
		return err
	})
	return seconds, err
}
