package journal

import (
	"slices"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
)

// The log keeps up to changesPerService changes of routing for one service, and changesInAll together.
const changesPerService, changesInAll = 100, 1000

// changeLog is the latest changes of routing. A service or an instance that flaps pushes out only its own.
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
	// In the service that has the most, the instance that has the most loses its oldest.
	fullest := slices.MaxFunc(l.entries, func(a, b loggedChange) int { return *a.ofService - *b.ofService })
	ofInstance, oldest, most := map[guard.Key]int{}, 0, 0
	for i, e := range slices.Backward(l.entries) {
		if e.ofService == fullest.ofService {
			ofInstance[e.Key()]++
			if n := ofInstance[e.Key()]; n >= most {
				oldest, most = i, n
			}
		}
	}
	if *fullest.ofService--; *fullest.ofService == 0 {
		delete(l.counts, fullest.Service)
	}
	l.entries = slices.Delete(l.entries, oldest, oldest+1)
}
