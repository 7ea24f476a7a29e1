package consul

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/pause"
)

const (
	tokenPoll = time.Second
	// Permissions are asked for again this often: where they are all right, where not, and where ACLs are off.
	auditRest, auditRetry, auditIdle = 10 * time.Second, time.Second, 5 * time.Minute
)

// errNoACLs says that the agent has ACLs off, or can't be asked about them.
var errNoACLs = errors.New("no ACLs")

// denied gives those of the permissions that the token lacks. Consul leaves out
// of a list what a token may not read, without a word, so capsync has to ask.
// The endpoint is the one that Consul's own UI asks.
func (c *client) denied(ctx context.Context, wanted ...permission) ([]permission, error) {
	asked := slices.Clone(wanted)
	for i := range asked {
		asked[i].Namespace, asked[i].Partition = c.scope.Get("ns"), c.scope.Get("partition")
	}
	body, err := json.Marshal(asked)
	if err != nil {
		return nil, err
	}
	var answers []struct{ Allow bool }
	_, err = c.do(ctx, request{method: http.MethodPost, path: "/v1/internal/acl/authorize", body: body, read: func(dec *json.Decoder) error {
		return dec.Decode(&answers)
	}})
	var refusal api.StatusError
	if errors.As(err, &refusal) && slices.Contains([]int{http.StatusUnauthorized, http.StatusNotFound, http.StatusMethodNotAllowed}, refusal.Code) {
		return nil, errNoACLs
	}
	var denied []permission
	for i, answer := range answers[:min(len(answers), len(wanted))] {
		if !answer.Allow {
			denied = append(denied, wanted[i])
		}
	}
	return denied, c.explain("check the token", wanted[0], err)
}

// require fails unless the token has these permissions.
func (c *client) require(ctx context.Context, action string, wanted ...permission) error {
	denied, err := c.denied(ctx, wanted...)
	switch {
	case errors.Is(err, errNoACLs):
		return nil
	case len(denied) > 0:
		return fmt.Errorf("%s: %w", action, denied[0].missing())
	}
	return err
}

// audit keeps the permissions whose lack Consul would hide on the board.
func (v *view) audit(ctx context.Context) {
	allServices := mayRead("service", "")
	wanted := []permission{mayRead("node", ""), allServices, mayRead("key", overridePrefix)}
	var last []permission
	for first := true; ctx.Err() == nil; first = false {
		denied, err := v.client.denied(ctx, wanted...)
		rest := auditRest
		if errors.Is(err, errNoACLs) {
			err, rest = nil, auditIdle
		} else if err != nil {
			rest = auditRetry
		}
		if err == nil {
			if !first && !slices.Equal(denied, last) {
				v.client.nextEpoch()
			}
			last = denied
		}
		for _, p := range wanted {
			var problem error
			if slices.Contains(denied, p) {
				problem = fmt.Errorf("lists of %ss come back filtered: %w", p.Resource, p.missing())
			}
			// A token may be meant to see only some services, as long as it sees one.
			minor := p == allServices && len(v.activeClaims()) > 0
			if v.board.set(sourceACL+" "+p.Resource, problem, minor); problem != nil && !minor {
				rest = auditRetry
			}
		}
		v.board.fail(sourceACL, err)
		v.client.pause(ctx, rest)
	}
}

// reloadToken reads the token file, if there is one.
func (r *Registry) reloadToken() error {
	if r.client.transport.tokenFile == "" {
		return nil
	}
	changed, err := r.client.transport.loadToken()
	if changed {
		r.log.Info("the Consul token has changed", "file", r.client.transport.tokenFile)
		r.client.nextEpoch()
	}
	return err
}

// followToken takes up a new token from the token file, and reads everything
// again when the token or its permissions have changed.
func (r *Registry) followToken(ctx context.Context, v *view) {
	epoch := r.client.currentEpoch()
	for pause.Sleep(ctx, tokenPoll) {
		v.board.warn("token", r.reloadToken())
		if epoch.Err() != nil {
			epoch = r.client.currentEpoch()
			v.rereadAll()
			v.reclaim.Raise()
		}
	}
}
