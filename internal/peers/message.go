package peers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/internal/text"
)

// maxReplyBytes has room for the counts of thousands of instances.
const maxReplyBytes = 64 << 20

// message is what one peer asks another, but for grants. It has one field set.
// Peers of different releases exchange it, so fields may only be added.
type message struct {
	Greeting *greeting `json:"greeting,omitempty"`
	Reports  *batch    `json:"reports,omitempty"`
	Locate   []name    `json:"locate,omitempty"`
	Loan     *loan     `json:"loan,omitempty"`
}

// reply has the fields that answer its message.
type reply struct {
	Counts   map[string]quota.Count `json:"counts,omitempty"`
	Knows    []string               `json:"knows,omitempty"`
	Outcomes []report.Outcome       `json:"outcomes,omitempty"`
	Places   []place                `json:"places,omitempty"`
	Lent     *lent                  `json:"lent,omitempty"`
}

// greeting asks whether a peer grants.
type greeting struct {
	// Counts asks for the granter's, less those of other nodes if Node is set.
	Counts  bool           `json:"counts,omitempty"`
	Node    string         `json:"node,omitempty"`
	Earlier daemon.Earlier `json:"earlier,omitzero"`
}

// ask sends a message. Its error is a *client.Failure if the peer refused it.
func (p *Daemon) ask(ctx context.Context, address string, m message) (r reply, err error) {
	if address == p.self {
		if r, err = p.answer(ctx, m); err != nil && !errors.Is(err, daemon.ErrNotGranter) && ctx.Err() == nil {
			err = &client.Failure{StatusCode: http.StatusServiceUnavailable, Message: err.Error()}
		}
		return r, err
	}
	if !p.transport.peers.Admits(address) {
		return r, errNotAllowed
	}
	body, err := json.Marshal(m)
	if err != nil {
		return r, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.transport.url(address)+api.PeersPath, bytes.NewReader(body))
	if err != nil {
		return r, err
	}
	response, err := p.http.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return r, wrapped.Err
	} else if err != nil {
		return r, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)); err != nil {
		return r, err
	}
	if response.StatusCode == http.StatusOK {
		return r, json.Unmarshal(body, &r)
	}
	failure := &client.Failure{StatusCode: response.StatusCode}
	if json.Unmarshal(body, failure) != nil || response.StatusCode == http.StatusUnauthorized {
		failure.Message = fmt.Sprintf("it answers %.60s: peers need the same api.token and TLS", text.Clean(response.Status))
	}
	return r, failure
}

// Answer takes a peer's message, and gives the reply.
func (p *Daemon) Answer(ctx context.Context, body []byte) ([]byte, error) {
	var m message
	if err := json.Unmarshal(body, &m); err != nil {
		return nil, fmt.Errorf("%w: this route is for capsync's own peers: %w", daemon.ErrBadRequest, err)
	}
	r, err := p.answer(ctx, m)
	if err != nil {
		return nil, err
	}
	return json.Marshal(r)
}

func (p *Daemon) answer(ctx context.Context, m message) (r reply, err error) {
	arrival := time.Now()
	switch {
	case m.Greeting != nil:
		r.Knows = daemon.Knows()
		r.Counts, err = p.welcome(ctx, *m.Greeting)
	case m.Reports != nil:
		r.Outcomes, err = p.receive(ctx, *m.Reports, arrival)
	case m.Loan != nil:
		r.Lent = p.lend(ctx, *m.Loan, arrival)
	default:
		r.Places = p.places(m.Locate)
	}
	return r, sendOn(err)
}

func (p *Daemon) welcome(ctx context.Context, g greeting) (map[string]quota.Count, error) {
	switch {
	case !p.Granting():
		return nil, *cmp.Or(p.unloaded.Load(), &daemon.ErrNotGranter)
	case !g.Counts && len(g.Earlier.Counts) == 0:
		return nil, nil
	}
	return p.Counts(ctx, g.Node, g.Earlier)
}
