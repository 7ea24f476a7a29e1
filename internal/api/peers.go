package api

import (
	"context"
	"fmt"
	"net/http"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/daemon"
)

const (
	// ForwardedHeader marks a call that a peer has passed on. It goes no further.
	ForwardedHeader = "Capsync-Forwarded"
	// PeersPath takes the messages of peers, whose format is theirs alone.
	PeersPath       = "/v1/peers"
	maxMessageBytes = 8 << 20
)

var errNoPeers = fmt.Errorf("%w: its config has no peers", daemon.ErrNotGranter)

// Granter is a daemon as those who ask for room see it.
type Granter interface {
	Route(ctx context.Context, r client.RouteRequest) (client.RouteAnswer, error)
	Unreserve(ctx context.Context, id string) error
}

// Peered is a Daemon that has peers.
type Peered interface {
	// Own is the daemon without its peers.
	Own() Granter
	Answer(ctx context.Context, message []byte) ([]byte, error)
}

// noPeers answers a peer that has this daemon's address from one that was there before.
type noPeers struct{}

func (noPeers) Own() Granter                                   { return noPeers{} }
func (noPeers) Answer(context.Context, []byte) ([]byte, error) { return nil, errNoPeers }
func (noPeers) Unreserve(context.Context, string) error        { return errNoPeers }

func (noPeers) Route(context.Context, client.RouteRequest) (client.RouteAnswer, error) {
	return client.RouteAnswer{}, errNoPeers
}

func (h *handlers) granter(r *http.Request) Granter {
	if r.Header.Get(ForwardedHeader) != "" {
		return h.peers.Own()
	}
	return h.daemon
}

func (h *handlers) peer(w http.ResponseWriter, r *http.Request) {
	body, err := readBody(w, r, maxMessageBytes)
	if err == nil {
		err = h.conns.park(w, func() (err error) {
			body, err = h.peers.Answer(r.Context(), body)
			return err
		})
	}
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, err = w.Write(body)
	abortOn(err)
}
