package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/capsync/capsync/internal/pause"
)

const ttl = 10 * time.Second

var errCut = errors.New("the registry is unreachable")

// server is a registry in memory. As in Consul, a session lapses after twice its TTL.
type server struct {
	mu      sync.Mutex
	index   uint64
	keys    map[string]Entry
	holders map[string]*fakeSession
	watches map[*func()]string
}

func newServer() *server {
	return &server{keys: map[string]Entry{}, holders: map[string]*fakeSession{}, watches: map[*func()]string{}}
}

// write needs the lock. A nil value deletes the key.
func (s *server) write(key string, value []byte, holder *fakeSession) {
	s.index++
	created := s.keys[key].Created
	if created == 0 {
		created = s.index
	}
	s.keys[key], s.holders[key] = Entry{Key: key, Value: value, Created: created, Modified: s.index, Held: holder != nil}, holder
	if value == nil {
		delete(s.keys, key)
	}
	for changed, prefix := range s.watches {
		if strings.HasPrefix(key, prefix) {
			(*changed)()
		}
	}
}

func (s *server) writes() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.index
}

func (s *server) get(key string) Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keys[key]
}

// hold writes a key as another program would, on a session that never lapses. A nil value deletes it.
func (s *server) hold(key string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.write(key, value, &fakeSession{})
}

// revoke ends the session that holds a key, as an administrator can.
func (s *server) revoke(key string) {
	s.mu.Lock()
	holder := s.holders[key]
	s.mu.Unlock()
	holder.lapse()
}

// link is one daemon's Store: its way to the server, which can be cut.
type link struct {
	*server
	cut bool
}

func (l *link) setCut(cut bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = cut
}

// call takes a moment, so that other daemons get their turns between two calls.
func (l *link) call(ctx context.Context, do func() error) error {
	if !pause.Sleep(ctx, time.Millisecond) {
		return ctx.Err()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cut {
		return errCut
	}
	return do()
}

func (l *link) List(ctx context.Context, prefix string) (entries []Entry, err error) {
	err = l.call(ctx, func() error {
		for _, key := range slices.Sorted(maps.Keys(l.keys)) {
			if strings.HasPrefix(key, prefix) {
				entries = append(entries, l.keys[key])
			}
		}
		return nil
	})
	return entries, err
}

func (l *link) Watch(ctx context.Context, prefix string, changed func()) {
	unlessCut := func() {
		if !l.cut {
			changed()
		}
	}
	l.mu.Lock()
	l.watches[&unlessCut] = prefix
	l.mu.Unlock()
	<-ctx.Done()
}

func (*link) TTL() time.Duration { return ttl }

func (*link) EndedEarly(context.Context, string, uint64) (bool, error) { return false, nil }

func (l *link) Open(ctx context.Context) (Session, error) {
	s := &fakeSession{link: l}
	return s, l.call(ctx, func() error {
		l.index++
		s.id, s.expiry = fmt.Sprint("session-", l.index), time.AfterFunc(2*ttl, s.lapse)
		return nil
	})
}

type fakeSession struct {
	*link
	id     string
	expiry *time.Timer
	lapsed bool
}

func (s *fakeSession) ID() string   { return s.id }
func (s *fakeSession) Host() string { return "" }

func (s *fakeSession) lapse() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
}

func (s *fakeSession) end() {
	s.lapsed = true
	for key, holder := range s.holders {
		if holder == s {
			s.write(key, nil, nil)
		}
	}
}

func (s *fakeSession) use(ctx context.Context, do func()) error {
	return s.call(ctx, func() error {
		if s.lapsed {
			return ErrLapsed
		}
		do()
		return nil
	})
}

func (s *fakeSession) Keep(ctx context.Context, renewed func(time.Time, error)) {
	for pause.Sleep(ctx, ttl/5) {
		sent := time.Now()
		renewed(sent, s.use(ctx, func() { s.expiry.Reset(2 * ttl) }))
	}
}

func (s *fakeSession) Lock(ctx context.Context, keys ...Entry) error {
	return s.use(ctx, func() {
		for _, e := range keys {
			if s.keys[e.Key].Modified == e.Modified {
				s.write(e.Key, e.Value, s)
			}
		}
	})
}

func (s *fakeSession) Unlock(ctx context.Context, keys ...Entry) error {
	return s.call(ctx, func() error {
		for _, e := range keys {
			if s.keys[e.Key].Modified == e.Modified {
				s.write(e.Key, nil, nil)
			}
		}
		return nil
	})
}

func (s *fakeSession) Put(ctx context.Context, key string, value []byte, held string, unchanged ...Entry) error {
	return s.call(ctx, func() error {
		if s.holders[held] != s || slices.ContainsFunc(unchanged, func(e Entry) bool { return s.keys[e.Key].Modified != e.Modified }) {
			return ErrChanged
		}
		s.write(key, value, nil)
		return nil
	})
}

func (s *fakeSession) Close(ctx context.Context) error {
	return s.call(ctx, func() error {
		s.end()
		return nil
	})
}
