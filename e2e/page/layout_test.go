package page_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api/apitest"
	"github.com/capsync/capsync/internal/testbed"
)

func TestAPhoneHasTheWithheldAndTheCardsOnItsFirstScreen(t *testing.T) {
	status, busy := incident(guard.ReasonLowHeadroom), apitest.Busy()
	status.Overrides, status.Queues, status.Budgets = busy.Overrides, busy.Queues, busy.Budgets
	for i := range 150 {
		status.Instances[i].Routing, status.Instances[i].Reason = guard.Warn, guard.ReasonLastResort
	}
	_, p := serve(t, status, "")
	p.resize(390, 844)
	p.shows("#withheld", "n1/zeta-08", "and 9 more.")
	p.has(".pool:first-child .row:first-child .name", "n1/zeta-08")
	p.is(all(".pool:first-child .row:first-child, #near .card")+`.map((e) => e.getBoundingClientRect().bottom < innerHeight)`, "true,true,true,true,true")
	p.click("#overrides-card summary")
	p.shows("#overrides", "key rotation")
	p.click("#withheld a")
	p.has("#headline .title", "n1/zeta-08: withheld")
	p.counts(".chart", 1)
	p.is(fitsTheWindow, "true")
}

func TestRowsSortByNumberAndAnExactMatchIsFirst(t *testing.T) {
	_, p := serve(t, client.Status{Instances: []client.Instance{
		apitest.Instance("api", "api-1", 80), apitest.Instance("api", "api-10", 80), apitest.Instance("api", "api-100", 2), apitest.Instance("api", "api-2", 80),
	}}, "")
	p.lists("n1/api-100", "n1/api-1", "n1/api-2", "n1/api-10")
	p.fill("#filter", "API-1")
	p.lists("n1/api-1", "n1/api-100", "n1/api-10")
}

func TestAPoolStaysPutAsOneAboveItChanges(t *testing.T) {
	status := incident(guard.ReasonLowHeadroom)
	flap := func(headroom float64) client.Status {
		s := incident(guard.ReasonLowHeadroom)
		s.Instances[0] = apitest.Instance("svc-00", "id-000", headroom)
		s.Changes = []client.Change{{At: time.Now(), Service: "svc-00", Node: "n1", ResourceID: "id-000", To: guard.Withhold}}
		return s
	}
	s, p := serve(t, status, "")
	top := func(service string) string {
		return fmt.Sprintf(`Math.round(%s.getBoundingClientRect().top)`, one(".pool[data-key="+service+"]"))
	}
	p.counts(".row", 12)
	p.check(p.page.Mouse.MoveTo(*testbed.Must(p.element(".pool[data-key=zeta] > header").Shape()).OnePointInside()))
	before := p.value(top("zeta"))
	s.SetStatus(flap(2))
	p.counts(".row", 13)
	p.is(top("zeta"), before)

	// One that has just recovered keeps its place and its row, so the list stays as it is.
	inList := top("zeta") + " - " + top("svc-00")
	before = p.value(inList)
	s.SetStatus(flap(80))
	p.has(".pool:first-child .row .label", "advertised")
	p.is(inList, before)
}

func TestEveryBadgeHasEnoughContrast(t *testing.T) {
	// A canvas paints the backgrounds over each other, as the browser does.
	const faint = `.filter((e) => {
		const paint = (colours) => {
			const canvas = new OffscreenCanvas(1, 1).getContext("2d");
			for (canvas.fillStyle of colours) canvas.fillRect(0, 0, 1, 1);
			const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => (c /= 255) <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
			return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
		};
		const behind = [];
		for (let at = e; at; at = at.parentElement) behind.unshift(getComputedStyle(at).backgroundColor);
		const ratio = paint(behind) / paint([getComputedStyle(e).color]);
		return Math.max(ratio, 1 / ratio) < 4.5;
	}).map((e) => e.textContent)`
	_, p := serve(t, wordy(), "#open=api&open=llm")
	p.shows(".row .label", "standby", "advertised", "warned")
	for _, scheme := range []string{"light", "dark"} {
		p.prefer(scheme)
		for _, state := range []string{"advertised", "warned", "withheld", "standby"} {
			p.is(fmt.Sprintf(`(%s.dataset.state = %q, %s%s)`, one("#link"), state, all(".marked, small, .quiet"), faint), "")
		}
	}
}
