package compat

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const (
	// oddID is not safe in a check id or a key.
	oddID = "api 4:ü"
	// anyMember stands for a daemon's name, which is new at each start.
	anyMember = "MEMBER"
)

// scene is a service with an instance that has room, one that is short, one
// with no figures, and oddID, which has room but is withheld by an override.
type scene struct {
	registry
	configFile string
}

func newScene(t *testing.T, start func(*testing.T) registry) scene {
	s := scene{start(t), filepath.Join(t.TempDir(), "capsync.hcl")}
	t.Cleanup(func() { must(s.adapter.Close()) })
	for _, id := range []string{"api-1", "api-2", "api-3", oddID} {
		server := s.Add("api", id, limited.Config{NoFigures: id == "api-3"})
		if id == "api-2" {
			server.SetHeadroom(2)
		}
	}
	s.Services = rig.Service("api", `on_unknown = "warn"`, rig.FreeProbe("2s"))
	must(os.WriteFile(s.configFile, []byte(s.Config()), 0o600))
	return s
}

func (s scene) storeOverrides(t *testing.T) {
	run(t, "override", "api", oddID, "withhold", "--force", "--config", s.configFile)
	run(t, "override", "other/service", "advertise", "--force", "--config", s.configFile)
}

// guard starts a daemon, and waits until the registry holds its verdicts.
func (s scene) guard(t *testing.T) *capsyncbed.Daemon {
	d := s.Start()
	want := map[string]guard.Reason{
		"api-1": guard.ReasonHeadroomOK, "api-2": guard.ReasonLowHeadroom, "api-3": guard.ReasonCapacityUnknown, oddID: guard.ReasonOverride,
	}
	testbed.Eventually(t, "each instance has its record", func() error {
		for id, reason := range want {
			live, err := d.Instance(id)
			stored := s.record(t, id)
			if err != nil || stored == nil || live.Reason != reason || stored.Reason != reason || stored.Leaving || stored.ObservedAt.IsZero() {
				return fmt.Errorf("%s is %+v and stored as %+v, want %s (%w)", id, live, stored, reason, err)
			}
		}
		return nil
	})
	return d
}

// record is what today's adapter reads for an instance.
func (s scene) record(t *testing.T, id string) *guard.Record {
	pool := testbed.Must(s.adapter.Lookup(t.Context(), "api"))
	if i := slices.IndexFunc(pool.Instances, func(in adapters.Instance) bool { return in.ID == id }); i >= 0 {
		return pool.Instances[i].Record
	}
	return nil
}

// json is the entry's value, less the directive that a check's output begins with.
func (e entry) json() string { return e.Value[strings.LastIndexByte(e.Value, '\n')+1:] }

func storedFacts(entries []entry) (facts []string) {
	for _, e := range entries {
		facts = append(facts, strings.TrimSpace(strings.Join([]string{e.Key, e.Instance, e.Name, e.Status, e.Verdict}, " ")))
		if strings.HasPrefix(e.json(), "{") {
			facts = append(facts, shape(e.Key, e.json())...)
		} else {
			facts = append(facts, e.Key+" = "+e.Value)
		}
	}
	return facts
}

func TestStoredFormats(t *testing.T) {
	t.Parallel()
	for name, start := range registries {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, start)
			s.storeOverrides(t)
			member := testbed.Must(s.guard(t).Status()).Registries[0].Member
			dump := func() []entry {
				all := s.dump()
				for i, e := range all {
					if member != "" {
						all[i].Key, all[i].Value = strings.ReplaceAll(e.Key, member, anyMember), strings.ReplaceAll(e.Value, member, anyMember)
					}
				}
				slices.SortFunc(all, func(a, b entry) int { return strings.Compare(a.Key, b.Key) })
				return all
			}
			eachRelease(t, name+".json", func(t *testing.T, of string) {
				t.Parallel()
				var released []entry
				must(json.Unmarshal(fixture(of, name+".json", func() []byte { return encode(dump()) }), &released))
				testbed.Eventually(t, "today's daemon writes all that the release did", func() error {
					return includes(storedFacts(dump()), storedFacts(released))
				})
				upgrade(t, newScene(t, start), released)
			})
		})
	}
}

// upgrade starts from what a released daemon left in a registry.
func upgrade(t *testing.T, s scene, released []entry) {
	inAnHour := fmt.Sprintf(`"until":%q`, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	isOverride := func(e entry) bool { return strings.Contains(e.Key, "capsync/overrides/") }
	records := 0
	for _, e := range released {
		if regexp.MustCompile(`/(members|locks)/`).MatchString(e.Key) {
			continue // these end with their daemon
		}
		if isOverride(e) {
			e.Value = regexp.MustCompile(`"until":"[^"]*"`).ReplaceAllLiteralString(e.Value, inAnHour)
		}
		s.put(e)
	}
	for _, e := range released {
		if id := gjson.Get(e.json(), "resource_id").Str; id != "" {
			records++
			testbed.Eventually(t, "the record of "+id+" opens whole", func() error {
				return includes(values(string(encode(s.record(t, id)))), values(e.json()))
			})
		}
	}
	if records != 4 {
		t.Errorf("the fixture has %d records, want 4", records)
	}

	s.guard(t) // oddID is withheld only if the released override is obeyed
	run(t, "override", "api", oddID, "clear", "--config", s.configFile)
	run(t, "override", "other/service", "clear", "--config", s.configFile)
	testbed.Eventually(t, "the released overrides are cleared", func() error {
		if slices.ContainsFunc(s.dump(), isOverride) || s.record(t, oddID).Routing != guard.Advertise {
			return errors.New("one is still stored or obeyed")
		}
		return nil
	})
}
