package ops

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// wantGuarding runs a daemon that finds its agent by the environment and its services by their tag.
func wantGuarding(t *testing.T, argv ...string) {
	t.Helper()
	r := rig.New(t, rig.Agent)
	tagged := addPair(r, "api")
	addPair(r, "other")
	for _, in := range []rig.Instance{tagged.Fine, tagged.Short} {
		in.Tags, in.Meta = []string{"capsync"}, map[string]string{"capsync-path": limited.QuotaPath}
		r.Register(in.Service)
	}

	p := start(t, []string{"CONSUL_HTTP_ADDR=" + r.Consul.Addr}, append(argv, "--listen", testbed.FreeAddr())...)
	testbed.Eventually(t, "the short instance leaves", r.Guarded(tagged))
	if err := r.NoChecks("other")(); err != nil {
		t.Error(err)
	}
	wantExit(t, p.Stop(syscall.SIGINT), 0)
	testbed.Eventually(t, "routing is handed back", r.Unguarded(tagged))
}

func TestWithNoFileTaggedServicesAreGuarded(t *testing.T) {
	t.Parallel()
	wantGuarding(t, testbed.Must(capsyncbed.Binary()), "run")
}

func TestASecondDaemonOrADryRunChangesNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	api := addPair(r, "api")
	config := r.Block() + serviceBlock("api")
	first := capsyncbed.StartReady(t, config)
	testbed.Eventually(t, "the short instance leaves", r.Guarded(api))
	defer neverServed(r, api)()

	capsyncbed.Want(t, []string{"run", "--config", first.Config}, 1, "address already in use")
	capsyncbed.Want(t, []string{"cleanup", "--if-lost", "--config", first.Config}, 0, "nothing to do")

	dry := capsyncbed.StartReady(t, config, "--dry-run")
	dry.Await(t, "api-2", "would be withheld", capsyncbed.WouldWithhold)
	wantExit(t, dry.Stop(syscall.SIGTERM), 0)
	testbed.Eventually(t, "the first daemon's verdict stands", r.Guarded(api))
}

func TestAMirrorPrefixWithForeignKeysIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Etcd)
	r.Add("api", "a", limited.Config{})
	r.Etcd.Put(t, "/available/api/theirs", "precious")
	before := r.Etcd.Dump(t, "/")
	d := capsyncbed.Start(t, r.Block()+serviceBlock("api"))
	wantExit(t, d.Wait(testbed.Patience), 2)
	testbed.WantText(t, d.Output(), "/available/")
	if after := r.Etcd.Dump(t, "/"); after != before {
		t.Errorf("the keys changed from\n%s\nto\n%s", before, after)
	}
}

func TestAStopThatCannotHandBackSaysSo(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	api := addPair(r, "api")
	d := capsyncbed.StartReady(t, `log_format = "json"`+"\n"+r.Block()+serviceBlock("api"))
	testbed.Eventually(t, "the short instance leaves", r.Guarded(api))
	r.Consul.Kill()
	d.Signal(syscall.SIGTERM)
	wantExit(t, d.Wait(testbed.Patience), 1)
	testbed.WantText(t, d.Output(), "capsync cleanup", r.Consul.Addr)
	for line := range strings.Lines(d.Output()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a log line is not JSON: %s", line)
		}
	}
}

func TestTheAPITakesItsTokenAndCertificateFromTheConfig(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	cert, key := ca.Issue(t, "capsync", "127.0.0.1")
	token := testbed.WriteFile(t, filepath.Join(t.TempDir(), "token"), "\ufeffs3cret\r\n", 0o600)
	d := capsyncbed.Start(t, rig.ConsulBlock(testbed.FreeAddr())+
		fmt.Sprintf("api {\ntoken_file = %q\ntls {\ncert_file = %q\nkey_file = %q\n}\n}", token, cert, key))
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Pool}, DisableKeepAlives: true}}
	for given, want := range map[string]int{"s3cret": http.StatusOK, "wrong": http.StatusUnauthorized} {
		testbed.Eventually(t, "the API answers to "+given, func() error {
			req := testbed.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+d.Addr+"/v1/status", nil))
			req.Header.Set("Authorization", "Bearer "+given)
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.StatusCode != want {
				return fmt.Errorf("status %d, want %d", resp.StatusCode, want)
			}
			return nil
		})
	}
}

func TestTheBinaryLeavesOutTheEtcdServer(t *testing.T) {
	t.Parallel()
	modules := succeed(t, nil, "go", "version", "-m", testbed.Must(capsyncbed.Binary()))
	testbed.WantText(t, modules, "go.etcd.io/etcd/client/v3")
	if strings.Contains(modules, "go.etcd.io/etcd/server") {
		t.Errorf("it is linked in:\n%s", modules)
	}
}
