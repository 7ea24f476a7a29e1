package page_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api/apitest"
	"github.com/capsync/capsync/internal/testbed"
)

const fitsTheWindow = `document.documentElement.scrollWidth <= innerWidth`

func TestShowsTheWholeStatus(t *testing.T) {
	status := apitest.Busy()
	status.Instances[0].Weight, status.Instances[0].FullWeight = 33.33, 33.34
	status.Instances[1].Weight, status.Instances[1].FullWeight = 0.25, 1200
	s, p := serve(t, status, "#open=api")
	p.lists("n1/api-2", "n1/api-3", "n1/api-1", "n1/llm-1")
	p.has("#headline .title", "2 withheld, 2 problems")
	p.is(`document.title`, "(2 withheld) capsync")
	p.has("#totals span, #totals b", "Instances", "4", "Withheld", "2", "Warned", "0", "Advertised", "1", "Observed", "1")
	p.has(".row .label", "withheld", "would be warned", "advertised", "withheld")
	p.has(".verdict", "insufficient headroom, by report", "liveness only", "capacity verified, by probe", "capacity verified, by count")
	p.has(".weight:not(:empty)", "weight 0.25 of 1.2k req/s", "weight 33.3 req/s")
	p.has(".headroom", "2.0%", "unknown", "80.0%", "55.0%")
	p.is(all(".row .bar")+`.map((e) => e.firstChild.style.width + " " + e.lastChild.style.left)`, "2% 10%,0% 10%,80% 10%,55% 10%")
	// The readings are 90, unknown, 70 and 80: a dash, a gap and a line.
	p.is(one("[data-state=advertised] .spark .line")+`.getAttribute("d")`, "M0 10.0L0.5 10.0H1M2 30.0L2.5 30.0L3.5 20.0H4")
	p.shows(".pool", "2 of 3 serving", "1.6k of 2k requests", "stretched to 12s", "no rate-limit headers; observed only", "set by an override")
	p.shows("#changes", "n1/api-2", "advertised → withheld", "headroom below the threshold")
	p.shows("#overrides", "withhold llm-1 of llm")
	p.shows("#observed", "1 of 4 instances")
	p.shows("#problems", "etcd is not ready: permission denied")
	p.shows("#warnings", "no reports are arriving for llm", "traffic still reaches n1/api-2 of api")
	p.shows(".pool", "1200 reported, 3 refused", "0 of 1 serving · 8 waiting for room")
	testbed.Must(testbed.Must(client.New(client.Config{Address: s.Addr})).Report(t.Context(), client.Report{Address: "nowhere:1", Status: 200}))
	p.shows("#reports", "1 unknown_instance")
	p.shows(".queue > .waiting", "8 waiting, the longest for ")
	p.is(all(".caller")+`.map((e) => e.querySelector(".name").innerText + " " + e.querySelector(".share").innerText + " " + e.querySelector(".fill").style.width)`,
		"batch 75% 75%,(unnamed) 25% 25%")
	p.shows(".caller .waiting", "8 waiting, the longest for ", "none waiting")
	p.shows("#registries", "a (this daemon) owns api, llm", "b owns search")
	p.has("#elsewhere li", "Another daemon, b, owns search.")
	p.is(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`, "true")

	s.SetStatus(client.Status{})
	p.shows("#headline", "guards no instance")
	p.has("#queues-card")
	p.lists()
}

func TestAnIdleStandbyAndAnObservedInstanceAreNoAlarm(t *testing.T) {
	s, p := serve(t, client.Status{
		Instances: []client.Instance{apitest.Instance("llm", "main", 80), idleStandby("llm", "spare")},
		Changes: []client.Change{
			{At: time.Unix(3, 0), Service: "llm", ResourceID: "spare", From: guard.Advertise, To: guard.Withhold, Reason: guard.ReasonStandbyIdle},
			{At: time.Unix(2, 0), Service: "llm", ResourceID: "spare", From: guard.Withhold, To: guard.Advertise, Reason: guard.ReasonStandbyActive},
			{At: time.Unix(1, 0), Service: "llm", ResourceID: "spare", To: guard.Withhold, Reason: guard.ReasonStandbyIdle},
		},
	}, "")
	const anythingRed = `(() => {
		const probe = document.body.appendChild(document.createElement("i"));
		probe.style.color = "var(--bad)";
		const red = getComputedStyle(probe).color;
		probe.remove();
		return [...document.querySelectorAll("body *")].some((e) => e.checkVisibility() && [getComputedStyle(e).color, getComputedStyle(e).backgroundColor].includes(red));
	})()`
	p.has("#headline .title", "All clear")
	p.has(".row .label", "advertised", "standby")
	p.has("#totals span, #totals b", "Instances", "2", "Withheld", "0", "Warned", "0", "Advertised", "1", "Standby", "1")
	p.has(".summary", "1 of 1 serving · 1 on standby")
	p.has(".change p", "advertised → standby", "standby → advertised", "new → standby")
	p.is(`document.title + " " + `+anythingRed, "capsync false")

	short := apitest.Instance("llm", "main", 2)
	short.Observe = true
	s.SetStatus(client.Status{Instances: []client.Instance{short}})
	p.has("#headline .title", "Nothing is out of rotation")
	p.has(".row .label", "would be withheld")
	p.has(".summary", "1 of 1 serving")
	p.has("#totals [data-state=withheld] b", "0")
	p.is(`document.title + " " + `+anythingRed, "capsync false")

	short.Observe = false
	s.SetStatus(client.Status{Instances: []client.Instance{short}})
	p.is(`document.title + " " + `+anythingRed, "(1 withheld) capsync true")
}

func TestWhatIsOutOfRotationComesFirst(t *testing.T) {
	s, p := serve(t, calm(), "")
	p.has("#headline .title", "All clear")
	p.counts(".pool", 30)
	p.shows(".pool:first-child", "svc-00", "5 of 5 serving", "lowest headroom 60%")
	p.lists()
	p.is(all(".pool")+`.every((e) => e.offsetHeight < 50)`, "true")

	for _, reason := range []guard.Reason{guard.ReasonLowHeadroom, guard.ReasonRecovering} {
		s.SetStatus(incident(reason))
		p.shows(".row", reason.Text())
		p.has("#headline .title, #headline .detail", "12 withheld", "12 of 170 instances need attention, in zeta.")
		p.counts(".row", 12)
		p.counts(".pool:first-child .row[data-state=withheld]", 12)
		p.is(one(".row")+`.getBoundingClientRect().bottom < innerHeight / 2 + 50`, "true")
	}
	p.click("#attention")
	p.counts(".pool", 1)
	p.counts(".row", 12)
	p.click("#attention")

	p.counts(".pool", 31)
	p.click(".pool:nth-child(2) .fold")
	p.counts(".row", 17)
	p.click(".pool:first-child .fold")
	p.counts(".row", 25)
	p.is(all(".row")+`.findLastIndex((e) => e.dataset.state === "withheld")`, "11")
	p.click(".pool:first-child .fold")
	p.counts(".row", 17)

	p.click("#totals [data-state=withheld]")
	p.has("#shown", "12 of 170 instances match.")
	p.counts(".row", 12)
	p.click("#totals [data-state=advertised]")
	p.has("#shown", "158 of 170 instances match. Not shown: 38 more instances.")
	p.counts(".row:not([data-state=advertised])", 0)
	p.has("#totals [aria-pressed=true] span", "Advertised")
	p.click("#totals button")
	p.counts(".row", 17)
}

func TestAFlappingInstanceLeavesRoomForOthersChanges(t *testing.T) {
	status := client.Status{Instances: []client.Instance{apitest.Instance("api", "api-1", 2)}}
	since := time.Date(2020, time.March, 4, 12, 0, 0, 0, time.UTC)
	status.Instances[0].Since = since
	for i := range 100 {
		status.Changes = append(status.Changes, client.Change{At: since.Add(time.Duration(200-i) * time.Second), Service: "flappy", ResourceID: "f-1", To: guard.Warn})
	}
	status.Changes = append(status.Changes, client.Change{
		At: since, Service: "api", ResourceID: "api-1", From: guard.Advertise, To: guard.Withhold, Why: "2.0% headroom, needs 10.0%",
	})
	s, p := serve(t, status, "")
	p.has(".changed .service, .change .name", "flappy", "f-1", "f-1", "f-1", "api", "api-1")
	p.shows("#changes", "and 97 more", "2.0% headroom, needs 10.0%")
	p.has(".since", "since Mar 4, 17:30 GMT+5:30")
	p.fill("#filter", "flappy")
	p.counts(".change", 100)

	status.Changes = slices.Clone(status.Changes)
	status.Changes[100].Service = "flappy"
	s.SetStatus(status)
	p.has(".change .name", "f-1", "f-1", "f-1", "api-1")
}

func TestTheChangesSayHowManyServicesTheyLeaveOut(t *testing.T) {
	status := client.Status{Instances: []client.Instance{apitest.Instance("api", "api-1", 2)}}
	for i := range 23 {
		status.Changes = append(status.Changes, client.Change{At: time.Unix(int64(1e9-i), 0), Service: fmt.Sprint("svc-", i), ResourceID: "a", To: guard.Warn})
	}
	_, p := serve(t, status, "")
	p.counts(".changed", 20)
	p.shows("#changes-note", "Not shown: 3 more services")
	p.fill("#filter", "svc-22")
	p.has(".changed .service", "svc-22")
	p.fill("#filter", "nothing")
	p.shows("#changes-note", "None to show.")
}

func TestTheFilterFindsThePagesOwnWords(t *testing.T) {
	_, p := serve(t, wordy(), "#filter=withheld+llm")
	p.lists("n1/llm-1")
	for _, c := range []struct{ filter, want string }{
		{"warned payments", "n1/payments-eu-west-1a"},
		{"Headroom below the threshold", "n1/api-2"},
		{"no rate-limit header", "n1/api-3"},
		{"not published yet", "n1/api-2"},
		{"standby", "n1/llm-spare"},
		{"by count", "n1/llm-1"},
		{"last_resort", "n1/payments-eu-west-1a"},
		{"too slow", "n1/api-1"},
	} {
		p.fill("#filter", c.filter)
		p.lists(c.want)
	}
	p.fill("#filter", "(.*")
	p.shows("#shown", "No instance matches")
	p.fill("#filter", "api")
	p.click("#attention")
	p.lists("n1/api-2", "n1/api-3")
	p.is(`location.hash`, "#filter=api&attention=1")
}

func TestAnOverrideSaysWhenItEndsByTheReadersClock(t *testing.T) {
	status, until := apitest.Busy(), time.Now().Add(700*time.Hour)
	status.Overrides[0].Until, status.Instances[3].OverrideUntil = until, until
	_, p := serve(t, status, "")
	for _, place := range []string{"#overrides", ".row .reason"} {
		p.shows(place, "29d 4h left", "until "+until.In(readersZone).Format("Jan 2, 15:04")+" GMT+5:30")
	}
}

func TestSaysWhichPeerGrants(t *testing.T) {
	status := calm()
	members := []string{"10.0.0.1:9585", "10.0.0.2:9585"}
	status.Peers = &client.Peers{Self: members[0], Granter: members[1], Members: members}
	s, p := serve(t, status, "")
	p.has("#peers .name, #peers .members li", "10.0.0.2:9585 grants", "10.0.0.1:9585 (this daemon)")
	p.has("#headline .title", "All clear")

	status.Peers = &client.Peers{Self: members[0], Granter: members[0], Members: members, Problem: "10.0.0.2:9585 refuses the token"}
	s.SetStatus(status)
	p.has("#peers .name", "10.0.0.1:9585 (this daemon) grants")
	p.has("#headline .title, #problems p", "1 problem", "peers: 10.0.0.2:9585 refuses the token")

	status.Peers = &client.Peers{Self: members[0], Members: members}
	s.SetStatus(status)
	p.shows("#problems", "this daemon reaches no granter")
}

func TestSuitsTheThemeAndTheWindow(t *testing.T) {
	_, p := serve(t, wordy(), "#open=api&open=llm")
	const isLight = `getComputedStyle(document.body).backgroundColor.match(/\d+/g).every((c) => c > 128)`
	p.prefer("light")
	p.is(isLight, "true")
	p.prefer("dark")
	p.is(isLight, "false")
	p.is(`new Set(`+all(".row .label")+`.map((e) => getComputedStyle(e, "::before").clipPath)).size`, "6")
	p.counts("[title]", 0) // a finger and a keyboard get no tooltip

	p.click("#pause")
	p.shows("#link", "Paused at")
	for _, width := range []int{320, 412, 768, 1110, 1400} {
		t.Logf("at %d px", width)
		p.resize(width, 800)
		p.is(fitsTheWindow, "true")
		p.is(all(".banner > *")+`.filter((e) => e.offsetHeight > 40 || e.getBoundingClientRect().right > innerWidth - 8).length`, "0")
		p.is(all(".row > *, #totals button, .pool > header")+`.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.innerText)`, "")
		p.is(all(".row .reason, .row .notes")+`.filter((e) => e.offsetHeight > 3 * 1.4 * 14).map((e) => e.innerText)`, "")
	}
}

func TestKeepsOutsideTextAsText(t *testing.T) {
	const markup = `"'></td><img src=x onerror=faults.push(1)><script>faults.push(2)</script>&amp;#?`
	name, shown := markup+"\u202e\x1b"+strings.Repeat("長", 200), markup+`\u202e\x1b長`
	in := apitest.Instance(name, name, -1)
	in.Address, in.Tier, in.Detail = name, name, name
	_, p := serve(t, client.Status{
		Instances:  []client.Instance{in, apitest.Instance("other", "other-1", 2)},
		Registries: []client.Registry{{Name: name, Problem: name, Members: []string{name}, Owners: map[string]string{name: name}}},
		Overrides:  []guard.Override{{Service: name, Routing: guard.Withhold}},
		Budgets:    []client.Budget{{Service: name, Name: name, Limit: 1}},
		Queues:     []client.Queue{{Service: name, Callers: []client.Caller{{Caller: name}}}},
		Changes:    []client.Change{{Service: name, ResourceID: name, To: guard.Warn, Why: name}},
		Peers:      &client.Peers{Granter: name, Problem: name},
	}, "")
	for _, place := range []string{
		"#headline", ".pool h2", ".row .name", ".where", ".notes", "#problems", "#elsewhere", ".members", "#peers", "#overrides",
		".change .name", ".change .why", ".changed .service", ".budget .name", ".budget .left", ".queue .service", ".caller .name",
	} {
		p.shows(place, shown)
	}
	p.counts("img, script", 2) // the page's own
	p.is(fitsTheWindow, "true")
	p.value(one(".row[data-state=warned] .name") + `.click()`)
	p.shows("#scope .instance", shown)
	p.counts(".row[data-state=warned]:only-child", 1)
}

func TestIsUsableWithTenThousandInstances(t *testing.T) {
	s, p := serve(t, apitest.Fleet(500, 20), "")
	p.shows("#totals", "10,000", "in 500 services")
	p.has("#shown", "Not shown: 380 more services.")
	p.lists("n1/id-09999")
	p.fill("#filter", "id-07345")
	p.lists("n1/id-07345")

	s.SetStatus(apitest.Fleet(1, 10_000))
	p.fill("#filter", "svc")
	p.shows(".rest", "9,880 more")
	p.has(".row:first-child .name", "n1/id-09999")
}

func TestALargePoolsTroubleHidesNoOthers(t *testing.T) {
	var status client.Status
	for _, in := range apitest.Fleet(1, 300).Instances {
		status.Instances = append(status.Instances, apitest.Instance("big", in.ResourceID, 2))
	}
	status.Instances = append(status.Instances, apitest.Instance("small", "small-1", 2))
	_, p := serve(t, status, "")
	p.has(".pool:last-child .name", "n1/small-1")
	p.has(".rest", "181 more in this service")
}
