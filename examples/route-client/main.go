// Command route-client sends a batch of requests without being throttled, by
// asking capsync where there is room before it sends anything. It uses only
// the standard library: copy it, and put your own work in send.
//
//	go run ./examples/route-client -service api -requests 1000
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"time"
)

func main() {
	b := batch{out: os.Stdout, capsync: capsync{token: os.Getenv("CAPSYNC_TOKEN")}}
	flag.StringVar(&b.capsync.url, "capsync", "http://127.0.0.1:9585", "the daemon's `URL`; its token, if any, is read from CAPSYNC_TOKEN")
	flag.StringVar(&b.service, "service", "api", "the `name` of the service")
	flag.StringVar(&b.path, "path", "/", "the `path` to request from its instances")
	flag.StringVar(&b.maxTier, "max-tier", "", "the dearest `tier` to use")
	flag.IntVar(&b.left, "requests", 100, "how many requests to send")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := b.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "route-client: %d requests left: %v\n", b.left, err)
		os.Exit(1)
	}
}

const (
	// timeout bounds each HTTP request.
	timeout = 30 * time.Second
	// minPause keeps a clock that is ahead of the daemon's from causing a busy loop.
	minPause = 100 * time.Millisecond
)

type batch struct {
	capsync                capsync
	service, path, maxTier string
	left                   int
	out                    io.Writer
}

// run asks, spends what it was granted, and does as the directive says about the rest.
func (b *batch) run(ctx context.Context) error {
	for b.left > 0 {
		answer, err := b.capsync.route(ctx, task{
			Service: b.service, Need: amounts{Requests: float64(b.left)}, MaxTier: b.maxTier, Split: true,
		})
		if err != nil {
			return err
		}
		err = b.spend(ctx, answer)
		// Give the reservation back even after a failure or Ctrl-C: other callers may be waiting.
		if err := errors.Join(err, b.capsync.release(context.WithoutCancel(ctx), answer.Reservation)); err != nil {
			return err
		}
		if b.left > 0 {
			if err := b.obey(ctx, answer.Directive); err != nil {
				return err
			}
		}
	}
	fmt.Fprintln(b.out, "done")
	return nil
}

// spend sends each instance what it was granted, for as long as the reservation holds.
func (b *batch) spend(ctx context.Context, a answer) error {
	for _, g := range a.Grants {
		sent := 0
		for ; sent < int(g.Amount.Requests) && time.Now().Before(a.ExpiresAt); sent++ {
			if err := b.send(ctx, g.Address); err != nil {
				return fmt.Errorf("send to %q: %w", g.ResourceID, err)
			}
			b.left--
		}
		fmt.Fprintf(b.out, "sent %d to %q, %d left\n", sent, g.ResourceID, b.left)
	}
	return nil
}

// send is the real work: one request to one instance.
func (b *batch) send(ctx context.Context, address string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+b.path, nil)
	if err != nil {
		return err
	}
	_, err = do(req)
	return err
}

// obey returns when it is time to ask again, or says why asking again is no use.
func (b *batch) obey(ctx context.Context, d directive) error {
	var pause time.Duration
	switch d.Action {
	case "proceed", "use_backup": // all was granted, but the reservation ran out first
	case "defer":
		pause = time.Until(d.Until)
	case "throttle": // room comes back at this rate: let a second's worth, or one request's, build up
		pause = time.Second
		if 0 < d.MaxPerS && d.MaxPerS < 1 {
			pause = time.Duration(float64(time.Second) / d.MaxPerS)
		}
	case "verify":
		return errors.New("capsync can't read the service's capacity: see `capsync status`")
	case "halt":
		return errors.New("no instance that could take the task is live")
	default:
		return fmt.Errorf("this client doesn't know the directive %q", d.Action)
	}
	pause = max(pause, minPause)
	fmt.Fprintf(b.out, "%s: asking again in %v\n", d.Action, pause.Round(minPause))
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
