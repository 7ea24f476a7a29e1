package page_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/api/apitest"
)

func TestSaysWhenItsFiguresAreNotLive(t *testing.T) {
	s, p := serve(t, incident(guard.ReasonLowHeadroom), "")
	p.has("#link", "Live")
	s.SetStuck(errors.New("the loop doesn't turn"))
	p.shows("#fault", "stopped deciding", "What you see is from")
	p.has("#link", "No answer")
	s.SetStuck(nil)
	p.has("#link, #fault", "Live")

	s.Stop()
	p.shows("#fault", "unreachable", "What you see is from")
	p.has("#link", "No answer")
	p.value(`scrollTo(0, 1000)`)
	p.is(`scrollY + " " + ["#fault", "#link"].every((s) => {
		const e = document.querySelector(s), box = e.getBoundingClientRect();
		return document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2) === e;
	})`, "1000 true")
}

func TestPausedFiguresStayWhileTheyAreFiltered(t *testing.T) {
	s, p := serve(t, apitest.Busy(), "")
	p.lists("n1/api-2", "n1/api-3", "n1/llm-1")
	p.click("#pause")
	p.shows("#link", "Paused at")
	later := apitest.Busy()
	later.Instances[1] = apitest.Instance("api", "api-2", 7)
	s.SetStatus(later)

	p.fill("#filter", "API withheld")
	p.has(".row .name, .headroom", "n1/api-2", "2.0%")
	p.fill("#filter", "n1")
	p.click("#totals [data-state=withheld]")
	p.has(".headroom", "2.0%", "55.0%")
	p.click("#pause")
	p.has(".headroom", "7.0%", "55.0%")
	p.has("#link", "Live")
}

func TestStaleFiguresCanBeFiltered(t *testing.T) {
	s, p := serve(t, apitest.Busy(), "")
	p.lists("n1/api-2", "n1/api-3", "n1/llm-1")
	s.Stop()
	p.has("#link", "No answer")
	p.fill("#filter", "llm")
	p.lists("n1/llm-1")
	p.is(`document.title`, "(no answer) capsync")
}

func TestAsksForTheTokenUntilOneIsAccepted(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, api.Config{Token: func() (string, error) { return "s3crét✓", nil }}, nil)
	s.SetStatus(apitest.Busy())
	p := open(t, s.URL)
	p.shows("#login", "needs its API token")
	p.has("#login [role=alert]")
	for _, c := range []struct{ token, fault string }{
		{"wrong", "That token was refused."},
		{"   ", "only spaces"},
		{"s3c\x01rét", "holds a control character"},
		{strings.Repeat("x", 40<<10), "The daemon"},
	} {
		p.fill("#token", c.token)
		p.click("#login button")
		p.shows("#login [role=alert]", c.fault)
		p.is(`sessionStorage.length + " " + document.activeElement.id`, "0 token")
		p.lists()
	}
	p.fill("#token", "s3crét✓")
	p.click("#login button")
	p.shows(".row", "n1/api-2")
	p.visit(s.URL)
	p.shows(".row", "n1/api-2")
}
