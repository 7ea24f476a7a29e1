package grants

import (
	"fmt"
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

// turn is granted, and gives the endpoint.
func (c *caller) turn(session string, avoid ...string) (client.RouteAnswer, string) {
	c.Helper()
	ask := waiting(oneRequest, "45s")
	ask.Session, ask.Avoid = session, avoid
	answer := c.route(ask)
	if len(answer.Grants) != 1 {
		c.Fatalf("a turn of %s got %s", session, answer.Raw)
	}
	return answer, answer.Grants[0].ResourceID
}

func TestSessionsSpreadAndStayWhicheverPeerIsAsked(t *testing.T) {
	t.Parallel()
	granter, other := startPeers(t, onEtcd(t)+llm(endpoint("a"), endpoint("b"), endpoint("c"), quota("requests", 1000, "1h")), 0)
	home, turns := map[string]string{}, map[string]int{}
	for round, c := range []*caller{other, granter, other, granter} {
		// Seven, so that taking the endpoints in turn would move each session.
		for i := range 7 {
			session := fmt.Sprint("chat-", i)
			answer, id := c.turn(session)
			c.done(answer, served)
			if round > 0 && id != home[session] {
				t.Errorf("%s moved from %s to %s", session, home[session], id)
			}
			home[session] = id
			turns[id]++
		}
	}
	if len(turns) != 3 {
		t.Errorf("the turns went to %v", turns)
	}
	for range 3 {
		capsyncbed.Want(t, []string{"route", "llm", "--need", "requests=1", "--session", "chat-0", "--address", other.Daemon.Addr}, 0, "127.0.0.1:9/"+home["chat-0"])
	}
	if _, id := other.turn("chat-0", home["chat-0"]); id == home["chat-0"] {
		t.Errorf("a retry went back to %s", id)
	}
}

func TestASessionGivesWayToRoomAndStaysWhereItMoved(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), endpoint("b"), slots(1)))
	running, first := c.turn("chat")
	moved, second := c.turn("chat")
	if second == first {
		t.Fatalf("two turns have the one slot of %s", first)
	}
	capsyncbed.Want(t, []string{"route", "llm", "--need", "requests=1", "--address", c.Daemon.Addr}, 3, "Why: ", "concurrency")
	c.done(running, served)
	c.done(moved, served)
	for range 2 {
		next, id := c.turn("chat")
		if c.done(next, served); id != second {
			t.Errorf("the session went back from %s to %s", second, id)
		}
	}
}
