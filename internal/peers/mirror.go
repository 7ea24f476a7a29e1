package peers

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/counts"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/quota"
)

// readEarlier gives what the daemon spent alone, so that a budget that is half spent stays so.
func readEarlier(cfg *config.Config) (e daemon.Earlier, err error) {
	if cfg.DataDir == "" || !cfg.CountsQuotas() {
		return e, nil
	}
	stored, err := counts.Read(cfg.DataDir)
	if err != nil {
		return e, err
	}
	all := stored.Counts
	e.Counts = counts.Own(all)
	content, err := json.Marshal(all)
	// Two daemons that began from one copy may have spent just the same. A file with no copy in it
	// keeps the digest of its counts alone, under which any release may have added it.
	for _, c := range all {
		if c.Own != nil {
			content = append(content, cfg.Peers.Advertise...)
			break
		}
	}
	e.Digest = fmt.Sprintf("%.12x", sha256.Sum256(content))
	return e, err
}

// mirror keeps a copy of the peers' counts in data_dir, so that removing peers refills no budget.
// Grants don't depend on it: the registry has the counts that hold.
type mirror struct {
	dir string
	log hclog.Logger

	mu     sync.Mutex
	store  *counts.Store
	saved  map[string]quota.Count
	failed bool
}

// save must only be given counts that include what the daemon spent alone.
func (m *mirror) save(all map[string]quota.Count, settled granting.Settled) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all = counts.Shared(all)
	same := maps.EqualFunc(all, m.saved, func(a, b quota.Count) bool { return a.Total() == b.Total() })
	if m.dir == "" || same && settled.Since.IsZero() || len(all)+len(m.saved) == 0 {
		return
	}
	var err error
	if m.store == nil {
		m.store, _, err = counts.Open(m.dir)
	}
	if err == nil {
		err = m.store.Save(counts.State{Counts: all, Settled: settled})
	}
	if err == nil {
		m.saved = all
	} else if !m.failed {
		m.log.Warn("no copy of the peers' counts is kept: without peers, this daemon would not know what was spent", "error", err)
	}
	m.failed = err != nil
}

func (m *mirror) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.store != nil {
		_ = m.store.Close() // the end of the process frees the lock too
	}
}

// mirroredTerm copies all that a granter stores.
type mirroredTerm struct {
	adapters.Term
	mirror *mirror
}

func (t mirroredTerm) Store(ctx context.Context, content []byte) error {
	if err := t.Term.Store(ctx, content); err != nil {
		return err
	}
	state, err := counts.DecodeState(content)
	if err == nil {
		t.mirror.save(state.Counts, state.Settled)
	}
	return err
}

// mirrorLast copies the granter's counts once more, for a daemon that is stopping.
func (p *Daemon) mirrorLast(ctx context.Context) {
	g := p.granter.now()
	if !g.reached || g.address == p.self || !p.CountsQuotas() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, drainWithin)
	defer cancel()
	if answer, err := p.ask(ctx, g.address, message{Greeting: &greeting{Counts: true}}); err == nil {
		p.mirror.save(answer.Counts, granting.Settled{})
	}
}
