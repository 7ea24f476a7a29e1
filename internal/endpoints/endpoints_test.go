package endpoints_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/endpoints"
	"github.com/capsync/capsync/internal/testbed"
)

const api = `
service "api" {
  endpoint "a" {
    url          = "https://a.test/v1"
    tier         = "premium"
    priority     = 9
    shared_quota = "org"
  }
}
`

func start(t *testing.T, dir, source string) (*endpoints.Registry, *adaptertest.Daemon) {
	t.Helper()
	r := endpoints.New(load(t, dir, source), false)
	d := adaptertest.Start(t, r, adaptertest.GuardAll)
	d.AwaitReady(t)
	return r, d
}

// withStoredOverride gives a folder whose data_dir has an override of a, in version 1.
func withStoredOverride(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "data"), os.DirFS("testdata")))
	return dir
}

func TestAnEndpointIsAnInstanceAndNeedsNoFolder(t *testing.T) {
	dir := t.TempDir()
	r, d := start(t, dir, api)
	want := []adapters.Instance{{
		Key: guard.Key{ID: "a"}, URL: "https://a.test/v1", Host: "a.test", Port: 443, TLS: true, Live: true, Owned: true,
		Meta: map[string]string{"capsync-tier": "premium", "capsync-priority": "9", "capsync-quota": "org"},
	}}
	if got := d.Instances("api"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	d.Route(t, "api", "a", guard.Withhold)
	must(t, r.ClearOverride(t.Context(), "api", "a"))
	if _, err := os.Stat(filepath.Join(dir, "data")); err == nil || d.LastStatus().Problem != "" {
		t.Errorf("data_dir was made, or missed: %+v", d.LastStatus())
	}
}

func TestAReloadReportsOnlyWhatItChanges(t *testing.T) {
	dir := withStoredOverride(t)
	r, d := start(t, dir, "")
	r.Reload(load(t, dir, api))
	if len(d.Instances("api")) != 1 || len(d.LastOverrides()) != 1 {
		t.Fatalf("the first endpoint came as %+v, with the overrides %+v", d.Instances("api"), d.LastOverrides())
	}
	d.Route(t, "api", "a", guard.Withhold)
	reports := d.Reports("api")
	r.Reload(load(t, dir, api+"service \"web\" {\nendpoint \"w\" { url = \"http://w.test\" }\n}"))
	if d.Reports("api") != reports || len(d.Instances("web")) != 1 {
		t.Errorf("a new service made %d reports of another, and came as %+v", d.Reports("api")-reports, d.Instances("web"))
	}
	r.Reload(load(t, dir, ""))
	if len(d.Instances("api"))+len(d.Instances("web")) > 0 {
		t.Error("the last endpoints were not reported gone")
	}
}

func TestADamagedOverrideIsNamedAndCostsNoOther(t *testing.T) {
	dir := withStoredOverride(t)
	damaged := filepath.Join(dir, "data", "override-0.json")
	must(t, os.WriteFile(damaged, []byte(`{"v":1,"serv`), 0o600))
	r, d := start(t, dir, api)
	if got := d.LastOverrides(); len(got) != 1 || got[0].Routing != guard.Withhold || !strings.Contains(d.LastStatus().Problem, damaged) {
		t.Fatalf("the overrides are %+v, and the status %+v", got, d.LastStatus())
	}
	must(t, os.Remove(damaged))
	must(t, r.ClearOverride(t.Context(), "api", "a"))
	testbed.Eventually(t, "the problem and the override are gone", func() error {
		if len(d.LastOverrides()) > 0 || d.LastStatus().Problem != "" {
			return fmt.Errorf("the overrides are %+v, and the status %+v", d.LastOverrides(), d.LastStatus())
		}
		return nil
	})
}

func TestSettingAnOverrideRemovesThoseThatExpired(t *testing.T) {
	cfg := load(t, t.TempDir(), api)
	r := endpoints.New(cfg, false)
	for i, lasts := range []time.Duration{-time.Hour, time.Hour, time.Hour} {
		must(t, r.SetOverride(t.Context(), guard.Override{V: 1, Service: "api", Instance: fmt.Sprint("../", i), Routing: guard.Withhold, Until: time.Now().Add(lasts)}))
	}
	if files := testbed.Must(os.ReadDir(cfg.DataDir)); len(files) != 2 {
		t.Errorf("data_dir holds %v", files)
	}
}

func TestAnUnusableDataDirIsNamed(t *testing.T) {
	dir := t.TempDir()
	cfg := load(t, dir, api)
	must(t, os.WriteFile(cfg.DataDir, nil, 0o600))
	d := adaptertest.Start(t, endpoints.New(cfg, false), adaptertest.GuardAll)
	d.AwaitReady(t)
	err := d.SetOverride(t.Context(), guard.Override{V: 1, Service: "api", Routing: guard.Withhold, Until: time.Now().Add(time.Hour)})
	if !strings.Contains(fmt.Sprint(err), cfg.DataDir) || !strings.Contains(d.LastStatus().Problem, cfg.DataDir) {
		t.Errorf("the error is %v, and the status %+v", err, d.LastStatus())
	}
}
