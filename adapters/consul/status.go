package consul

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/pause"
)

// Sources of problems that must each be heard from before the registry is ready.
const (
	sourcePools     = "pools"
	sourceOverrides = "overrides"
	sourceACL       = "acl"
)

// maxProblems is how many different problems a status spells out.
const maxProblems = 3

// The agent is asked every pingEvery for an answer that takes it no work, and has pingTimeout to give it.
const pingEvery, pingTimeout = 2 * time.Second, 4 * time.Second

// watchForHang notices an agent that takes requests and answers none, which to a blocking query looks like calm.
func (v *view) watchForHang(ctx context.Context) {
	for pause.Sleep(ctx, pingEvery) {
		timed, cancel := context.WithTimeout(ctx, pingTimeout)
		// The agent answers for its root page itself, so a fleet of daemons puts no load on the servers.
		_, err := v.client.do(timed, request{method: http.MethodHead, path: "/", read: func(*json.Decoder) error { return nil }})
		cancel()
		var hang error // the other loops report every other fault
		if errors.Is(err, context.DeadlineExceeded) {
			hang = fmt.Errorf("the Consul agent at %s gives no answer in %v", v.client.endpoint, pingTimeout)
		}
		v.board.fail("ping", hang)
	}
}

// board gathers the problems of all loops into one status.
type board struct {
	changed pause.Signal

	mu       sync.Mutex
	awaited  map[string]bool
	problems map[string]problem
	shares   adapters.Status
}

type problem struct {
	text string
	// minor is true if the registry is ready in spite of it.
	minor bool
}

func newBoard() *board {
	return &board{
		changed:  pause.NewSignal(),
		awaited:  map[string]bool{sourcePools: true, sourceOverrides: true, sourceACL: true},
		problems: map[string]problem{},
	}
}

// fail sets the problem of one source, or clears it if err is nil.
func (b *board) fail(source string, err error) { b.set(source, err, false) }

// warn is fail for a problem that leaves the registry ready.
func (b *board) warn(source string, err error) { b.set(source, err, true) }

func (b *board) set(source string, err error, minor bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, had := b.problems[source]; err == nil && !had && !b.awaited[source] {
		return
	}
	delete(b.awaited, source)
	delete(b.problems, source)
	if err != nil {
		b.problems[source] = problem{err.Error(), minor}
	}
	b.changed.Raise()
}

// share sets who owns what.
func (b *board) share(member string, members []string, owners map[string]string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shares = adapters.Status{Member: member, Members: members, Owners: owners}
	b.changed.Raise()
}

func (b *board) status() adapters.Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	status := b.shares
	status.Ready = len(b.awaited) == 0
	var texts []string
	for _, p := range b.problems {
		status.Ready = status.Ready && p.minor
		texts = append(texts, p.text)
	}
	slices.Sort(texts)
	if texts = slices.Compact(texts); len(texts) > maxProblems {
		texts = append(texts[:maxProblems], "and more")
	}
	status.Problem = strings.Join(texts, "; ")
	return status
}

// report tells the observer of each change until ctx ends.
func (b *board) report(ctx context.Context, o adapters.Observer) {
	var last adapters.Status
	for b.changed.Wait(ctx) {
		if status := b.status(); !reflect.DeepEqual(status, last) {
			last = status
			o.Status(status)
		}
	}
}
