// Package override checks an operator's override and stores it in the registries
// that it concerns. It warns where the override does more, or less, than its author may think.
package override

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/endpoints"
)

const (
	actionClear = "clear"
	// timeout is for each registry: in an incident, one of them may be down.
	timeout     = 10 * time.Second
	maxDuration = 30 * 24 * time.Hour
	maxReason   = 200
)

// NotRegisteredError is why nothing was stored: no registry has what the override names.
type NotRegisteredError string

func (e NotRegisteredError) Error() string { return string(e) }

// Actions is what the last argument can be.
func Actions() []string {
	return []string{string(guard.Advertise), string(guard.Withhold), actionClear}
}

// Parse reads SERVICE [ID] ACTION. For clear, the override has no routing.
func Parse(args []string, duration time.Duration, reason string) (guard.Override, error) {
	want, action := guard.Override{V: guard.RecordVersion, Service: args[0]}, strings.ToLower(args[len(args)-1])
	if len(args) == 3 {
		want.Instance = args[1]
	}
	switch {
	case slices.Contains(args, ""):
		// An unset shell variable must not widen an override to the whole service.
		return want, errors.New("an argument is empty")
	case !slices.Contains(Actions(), action):
		return want, fmt.Errorf("the last argument is %q: it must be advertise, withhold or clear", action)
	case duration <= 0 || duration > maxDuration:
		return want, fmt.Errorf("--for is %v: it must be positive and at most %.0fh", duration, maxDuration.Hours())
	case utf8.RuneCountInString(reason) > maxReason:
		return want, fmt.Errorf("--reason has %d characters, more than the limit of %d", utf8.RuneCountInString(reason), maxReason)
	case action != actionClear:
		want.Routing, want.Reason, want.Author = guard.Routing(action), strings.TrimSpace(reason), author()
		want.Since, want.Until = guard.Stamp(time.Now()), guard.Stamp(time.Now().Add(duration))
	}
	return want, nil
}

// author is user@host, as far as the machine knows them. Under sudo, the user is the one who ran that.
func author() string {
	name := os.Getenv("SUDO_USER")
	if me, err := user.Current(); name == "" && err == nil {
		name = me.Username
	}
	host, _ := os.Hostname()
	return strings.Trim(name+"@"+host, "@")
}

// Change is an override to store, or to clear if it has no routing.
type Change struct {
	guard.Override
	// Force stores it even where no such service or instance is registered, and waits for no daemon to obey.
	Force bool
	// ForEndpoints, if it is set, stores the overrides of endpoints in place of data_dir.
	ForEndpoints adapters.Registry
	// Done is told what was changed in each registry, and Warn what to beware of.
	Done, Warn func(message string)
}

// Apply makes the change in each registry that it concerns, even if another fails.
func (c Change) Apply(ctx context.Context, registries []adapters.Registry) error {
	var errs []error
	var registered []adapters.Instance
	for _, r := range registries {
		pool, err := c.applyTo(ctx, r)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", r.Name(), err))
		}
		registered = append(registered, pool.Instances...)
	}
	switch {
	case len(errs) > 0 || slices.ContainsFunc(registered, targetOf(c.Override)):
		return errors.Join(errs...)
	case c.Force || c.Routing == "":
		c.Warn(notRegistered(c.Override, registered))
		return nil
	}
	return NotRegisteredError(notRegistered(c.Override, registered))
}

// applyTo changes one registry if the override concerns it, and gives the pool that it found there.
func (c Change) applyTo(outer context.Context, r adapters.Registry) (adapters.Pool, error) {
	ctx, cancel := context.WithTimeout(outer, timeout)
	defer cancel()
	pool, err := r.Lookup(ctx, c.Service)
	if err != nil {
		return pool, err
	}
	subject := "the service " + c.Service
	if c.Instance != "" {
		subject = c.Instance + " of " + c.Service
	}
	listed, isEndpoints := r.(*endpoints.Registry)
	store, where := r, ""
	if isEndpoints && c.ForEndpoints != nil {
		store, where = c.ForEndpoints, ", for all peers, in "+c.ForEndpoints.Name()
	} else if isEndpoints {
		where = ", for the daemon whose data_dir is " + listed.Dir()
	}
	var done string
	switch {
	case c.Routing == "":
		err, done = store.ClearOverride(ctx, c.Service, c.Instance), "cleared the override for "+subject
	case c.Force || slices.ContainsFunc(pool.Instances, targetOf(c.Override)):
		err, done = store.SetOverride(ctx, c.Override), fmt.Sprintf("%s %s until %s", c.Routing, subject, c.Until.Format(time.RFC3339))
	default:
		return pool, nil
	}
	if err != nil {
		return pool, err
	}
	c.Done(r.Name() + ": " + done + where)
	for _, caution := range cautions(c.Override, pool, !isEndpoints) {
		c.Warn(caution)
	}
	if isEndpoints || c.Force { // no grant is made without a daemon, and the next reads the override first
		return pool, nil
	}
	return pool, c.awaitEffect(outer, r, pool)
}
