package limits

import (
	"cmp"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed"
)

var courses = flag.String("course", "", "a folder for each trial's course: its calls, the daemon's view of its instances, and its log")

// keepCourse writes what happened to a file when the trial ends, if -course asks for that.
func (t *trial) keepCourse() {
	scope, isBenchmark := t.TB.(*testbed.Scope)
	if *courses == "" || !isBenchmark || !t.hasCapsync() {
		return
	}
	type line struct {
		at   time.Duration
		text string
	}
	var lines []line
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for last := map[string]string{}; ; {
			select {
			case <-stop:
				return
			case <-time.After(time.Second / 2):
			}
			status, err := t.daemons[0].Status()
			if err != nil {
				lines = append(lines, line{t.now(), err.Error()})
			}
			for _, in := range status.Instances {
				if view := describe(in); view != last[in.ResourceID] {
					last[in.ResourceID] = view
					lines = append(lines, line{t.now(), view})
				}
			}
		}
	}()
	t.Cleanup(func() {
		close(stop)
		<-stopped
		for _, c := range t.sent(0, t.now()) {
			lines = append(lines, line{c.sent, fmt.Sprintf("call %d %s %.3f", c.status, c.addr, (c.ended - c.sent).Seconds())})
		}
		slices.SortFunc(lines, func(a, b line) int { return cmp.Compare(a.at, b.at) })
		var text strings.Builder
		for _, l := range lines {
			fmt.Fprintf(&text, "%8.3f %s\n", l.at.Seconds(), l.text)
		}
		path := filepath.Join(*courses, strings.ReplaceAll(scope.Label, "/", "_"))
		testbed.WriteFile(t, path+".txt", text.String(), 0o600)
		testbed.WriteFile(t, path+".log", t.daemons[0].Output(), 0o600)
	})
}

// describe leaves out what is left of a quota, which changes with each call.
func describe(in client.Instance) string {
	text := fmt.Sprintf("view %s %s %s %s weight=%.3g", in.ResourceID, in.Address, in.Routing, in.Reason, in.Weight)
	for _, q := range in.Quotas {
		text += fmt.Sprintf(" [%s %s %.4g", q.Evidence, q.Unit, q.Limit)
		if q.WindowS != nil {
			text += fmt.Sprintf(" in %.3gs", *q.WindowS)
		}
		text += "]"
	}
	return text
}
