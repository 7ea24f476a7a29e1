package journal

import (
	"slices"

	"github.com/capsync/capsync/client"
)

// The log keeps up to changesPerService changes of routing for one service, and changesInAll together.
const changesPerService, changesInAll = 100, 1000

// changeLog is the latest changes of routing. A service that flaps pushes out only its own.
type changeLog struct {
	// entries is oldest first.
	entries []loggedChange
	counts  map[string]*int
}

type loggedChange struct {
	*client.Change
	// ofService is how many entries its service has.
	ofService *int
}

func (l *changeLog) add(c client.Change) {
	if l.counts == nil {
		l.counts = map[string]*int{}
	}
	count := l.counts[c.Service]
	if count == nil {
		count = new(int)
		l.counts[c.Service] = count
	}
	*count++
	l.entries = append(l.entries, loggedChange{&c, count})
	if *count <= changesPerService && len(l.entries) <= changesInAll {
		return
	}
	// The oldest change of the service that has the most goes.
	first := 0
	for i, e := range l.entries {
		if *e.ofService > *l.entries[first].ofService {
			first = i
		}
	}
	gone := l.entries[first]
	if *gone.ofService--; *gone.ofService == 0 {
		delete(l.counts, gone.Service)
	}
	l.entries = slices.Delete(l.entries, first, first+1)
}
