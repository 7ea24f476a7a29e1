package probe

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"golang.org/x/sync/semaphore"
)

// A body is parsed turnBytes at a time. Its first need no turn, since they cost about as much as the request
// itself, so small bodies never wait. A sample or an array's element counts as stepBytes, since it takes as long.
const turnBytes, stepBytes = 32 << 10, 256

// Group bounds the CPU that its Probers spend on unzipping and parsing bodies, to half of the cores.
// A process needs one Group. The zero value is ready, and it is safe for concurrent use.
type Group struct {
	once  sync.Once
	turns *semaphore.Weighted
}

func halfOfTheCores() *semaphore.Weighted {
	return semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/2)))
}

// newLine gives the line in which one Prober's bodies wait.
func (g *Group) newLine() *line {
	g.once.Do(func() { g.turns = halfOfTheCores() })
	return &line{own: halfOfTheCores(), shared: g.turns}
}

// line lets only its first bodies wait for the group, so that a Prober with many starves no other.
type line struct{ own, shared *semaphore.Weighted }

func (l *line) enter(ctx context.Context) error {
	if err := l.own.Acquire(ctx, 1); err != nil {
		return err
	}
	err := l.shared.Acquire(ctx, 1)
	if err != nil {
		l.own.Release(1)
	}
	return err
}

func (l *line) leave() {
	l.shared.Release(1)
	l.own.Release(1)
}

// parsing is the work on one body. Its methods do nothing on nil.
type parsing struct {
	line *line
	ctx  context.Context
	// done counts the bytes so far, and turnEnds is where a turn that it holds is over, else 0.
	done, turnEnds int
}

// proceed is called between steps of the work, with the size of a step in bytes. It waits for a turn if it needs one.
func (w *parsing) proceed(size int) error {
	if w == nil {
		return nil
	}
	if w.done += size; w.done <= max(turnBytes, w.turnEnds) {
		return nil
	}
	if w.pause(); w.line.enter(w.ctx) != nil {
		return &failure{reasonPutOff, "the body was not parsed in time, since large bodies took all the CPU that parsing may use: probe smaller ones, or less often"}
	}
	w.turnEnds = w.done + turnBytes
	return nil
}

// pause gives up the turn.
func (w *parsing) pause() {
	if w != nil && w.turnEnds > 0 {
		w.turnEnds = 0
		w.line.leave()
	}
}

// networkReader holds no turn while it waits for bytes, so a slow sender holds up nobody.
type networkReader turnReader

func (r networkReader) Read(p []byte) (int, error) {
	r.w.pause()
	return turnReader(r).Read(p)
}

// turnReader takes turns by what it gives, since a few bytes of gzip can hold a lot of work.
type turnReader struct {
	r io.Reader
	w *parsing
}

func (r turnReader) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	if stopped := r.w.proceed(n); stopped != nil && (err == nil || errors.Is(err, io.EOF)) {
		return 0, stopped
	}
	return n, err
}
